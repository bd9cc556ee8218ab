"""Documents as the tokens that a model reads, and as the tokens and bytes of their own text."""

from collections.abc import Sequence
from datetime import date
from typing import Any, NamedTuple

import numpy as np
from jinja2 import TemplateError

from evalcore._util.arrays import Integers
from evalcore.errors import EvalcoreError
from evalcore.metrics.likelihood.tokenizers import Encoded, encode_texts
from evalcore.models.language.architectures import decoder_start
from evalcore.models.loading import require_torch

# What a chat template is told that today is. Llama 3's templates fall back on the same day.
TEMPLATE_DATE = date(2024, 7, 26)
_DATE_PARTS = {f"%{code}": f"{TEMPLATE_DATE:%{code}}" for code in "aAbBcdDeFHIjmMpRSTuUwWxXyYzZ"}
_DATE_PARTS |= {f"%-{code}": str(int(_DATE_PARTS[f"%{code}"])) for code in "deHIjmMS"}
# A template can be given data but no functions, so its clock is replaced by a macro of the same name.
_FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{% set found = namespace(text=format) %}"
    "{% for code, part in date_parts.items() %}{% set found.text = found.text.replace(code, part) %}"
    "{% endfor %}{{ found.text.replace('%%', '%') }}{% endmacro %}\n"
)


class Tokenized(NamedTuple):
    """One document. `inputs` and `own` end alike, and differ by the BOS or the chat template before that.

    Attributes:
        inputs: What the model reads.
        first: The index in `inputs` from which tokens are scored.
        own: The document's own tokens, which identify it.
        source: What an encoder reads, if the model has one. `inputs` is then the decoder's.
        source_cut: Whether that is only the opening of the prompt.
    """

    inputs: Integers
    first: int
    own: Encoded
    source: Integers = np.empty(0, np.int32)
    source_cut: bool = False

    @property
    def added(self) -> int:
        """What to take from an index of `inputs` for the same token of `own`."""
        return len(self.inputs) - len(self.own.tokens)


def tokenize(
    tokenizer: Any, texts: Sequence[str], prompts: Sequence[str] | None, *, bos: bool
) -> list[Tokenized]:
    """Each text, or each prompt and completion as one text, so that masking does not change the tokens."""
    prefix = np.array([_bos_token(tokenizer)] if bos else [], np.int32)
    prompts = prompts or [""] * len(texts)
    documents = []
    for prompt, own in zip(
        prompts, encode_texts(tokenizer, list(map(str.__add__, prompts, texts))), strict=True
    ):
        # A text that spells out the BOS has one already.
        added = prefix[:0] if np.array_equal(own.tokens[:1], prefix) else prefix
        first = len(added) + _tokens_within(prompt, own, tokenizer)
        documents.append(Tokenized(np.concatenate([added, own.tokens]), max(first, 1), own))
    return documents


def tokenize_chats(tokenizer: Any, replies: Sequence[str], prompts: Sequence[str]) -> list[Tokenized]:
    """Each prompt in the model's chat template, which brings its own BOS, and then its reply."""
    openings = [render_chat(tokenizer, prompt) for prompt in prompts]
    chats = encode_texts(tokenizer, list(map(str.__add__, openings, replies)))
    documents = []
    for prompt, asked, opening, chat in zip(
        prompts, encode_texts(tokenizer, prompts), openings, chats, strict=True
    ):
        first, edges = max(_tokens_within(opening, chat, tokenizer), 1), None
        if asked.edges is not None and chat.edges is not None:
            reply_ends = chat.edges[first + 1 :] - len(opening.encode()) + len(prompt.encode())
            edges = np.concatenate([asked.edges, reply_ends])
        own = Encoded(np.concatenate([asked.tokens, chat.tokens[first:]]), edges)
        documents.append(Tokenized(chat.tokens, first, own))
    return documents


def tokenize_pairs(
    model: Any, tokenizer: Any, completions: Sequence[str], prompts: Sequence[str], *, window: int, chat: bool
) -> list[Tokenized]:
    """Each prompt for an encoder, with its special tokens and cut to the window, and its completion."""
    opening = _decoder_opening(model, tokenizer)
    read = [render_chat(tokenizer, prompt) for prompt in prompts] if chat else list(prompts)
    sources = tokenizer(read, add_special_tokens=not chat, verbose=False)["input_ids"]
    if tokenizer.is_fast:
        targets = encode_texts(tokenizer, completions)
    else:  # Marian's has another vocabulary for the language that it writes
        rows = tokenizer(text_target=list(completions), add_special_tokens=False, verbose=False)["input_ids"]
        targets = [Encoded(np.array(row, np.int32), None) for row in rows]
    documents = []
    for row, (asked, target) in enumerate(zip(encode_texts(tokenizer, prompts), targets, strict=True)):
        source, edges = sources[row], None
        if not source:
            raise EvalcoreError(f"Prompt {row + 1:,} has no tokens, so the encoder has nothing to read.")
        if len(opening) + len(target.tokens) - 1 > window:
            raise EvalcoreError(
                f"Completion {row + 1:,} has {len(target.tokens):,} tokens, which do not fit the window of "
                f"{window:,}. An encoder-decoder model writes each from its start, so it cannot be cut."
            )
        if cut := len(source) > window:
            source = tokenizer.encode(
                read[row], add_special_tokens=not chat, truncation=True, max_length=window
            )
        if asked.edges is not None and target.edges is not None:
            edges = np.concatenate([asked.edges[:-1], target.edges + len(prompts[row].encode())])
        own = Encoded(np.concatenate([asked.tokens, target.tokens]), edges)
        inputs = np.concatenate([opening, target.tokens])
        documents.append(Tokenized(inputs, len(opening), own, np.array(source, np.int32), cut))
    return documents


def _decoder_opening(model: Any, tokenizer: Any) -> Integers:
    """What a decoder reads before a target's text in training: its start, then any BOS or language code."""
    labels = tokenizer(text_target="a")["input_ids"]
    before = labels[: labels.index(tokenizer(text_target="a", add_special_tokens=False)["input_ids"][0])]
    if not hasattr(model, "prepare_decoder_input_ids_from_labels"):
        return np.array([decoder_start(model), *before], np.int32)
    try:  # mBART starts with the language code that ends its labels
        start = int(model.prepare_decoder_input_ids_from_labels(require_torch().tensor([labels]))[0, 0])
    except (AttributeError, ValueError):
        start = decoder_start(model)
    return np.array([start, *before], np.int32)


def render_chat(tokenizer: Any, prompt: str, system_prompt: str | None = None) -> str:
    """A user's message in the model's chat template, up to where the reply starts. It is alike on any day."""
    messages = [{"role": "system", "content": system_prompt}] if system_prompt else []
    template = tokenizer.get_chat_template()
    try:
        rendered: str = tokenizer.apply_chat_template(
            [*messages, {"role": "user", "content": prompt}],
            add_generation_prompt=True,
            tokenize=False,
            chat_template=_FIXED_CLOCK + template if "strftime_now" in template else template,
            date_parts=_DATE_PARTS,
        )
    except TemplateError as error:
        raise EvalcoreError(f"The model's chat template refuses the prompt: {error}") from error
    return rendered


def adds_bos(tokenizer: Any) -> bool:
    """Whether the tokenizer opens a text with a BOS when it is left to its defaults."""
    return bool(tokenizer.encode("a")[:1] == [tokenizer.bos_token_id])


def _tokens_within(prompt: str, whole: Encoded, tokenizer: Any) -> int:
    """How many tokens lie wholly in the prompt. One that straddles its end belongs to the completion."""
    if not prompt:
        return 0
    if whole.edges is not None:
        return int(np.searchsorted(whole.edges[1:], len(prompt.encode()), side="right"))
    alone = encode_texts(tokenizer, [prompt])[0].tokens[: len(whole.tokens)]
    return int(np.cumprod(alone == whole.tokens[: len(alone)]).sum())


def _bos_token(tokenizer: Any) -> int:
    """The end token stands in for a missing BOS, as it does in lm-eval."""
    for token in (tokenizer.bos_token_id, tokenizer.eos_token_id):
        if token is not None:
            return int(token)
    raise EvalcoreError("This tokenizer has no BOS or end token to start a document with. Pass --no-bos.")
