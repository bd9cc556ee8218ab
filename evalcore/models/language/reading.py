"""How a model reads texts: as which tokens, in which windows. A local and a served model share all of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from evalcore._util.arrays import Integers
from evalcore.errors import EvalcoreError
from evalcore.metrics.likelihood.round_trip import TokenizedText, round_trip_columns
from evalcore.metrics.likelihood.scored import Setup, uncut_fingerprint
from evalcore.metrics.likelihood.sums import join_lists
from evalcore.metrics.likelihood.tokenizers import Spans, describe_tokenizer, spans_at, spans_column
from evalcore.models.language.tokenization import (
    Tokenized,
    adds_bos,
    tokenize,
    tokenize_chats,
    tokenize_pairs,
)
from evalcore.models.language.windows import Window, Windowing
from evalcore.protocol import Scheme, Setting, fingerprint

DEFAULT_WINDOW = 2048


@dataclass(frozen=True, kw_only=True)
class TextsToScore:
    """The arguments of `score_texts` that hold for any model.

    Attributes:
        whole: Each text after its prompt.
        columns: What identifies each.
    """

    texts: list[str]
    prompts: list[str] | None
    whole: list[str]
    columns: Mapping[str, pa.Array]
    dataset: str | None
    window: int | None
    stride: int | None
    convention: str
    bos: bool | None
    chat_template: bool


class Reading:
    """The texts' tokens, and the windows that score them.

    Args:
        encoder_decoder: The model, if its encoder takes the prompts.
    """

    def __init__(self, given: TextsToScore, tokenizer: Any, window: int, encoder_decoder: Any = None) -> None:
        texts, prompts, chat = given.texts, given.prompts, given.chat_template
        if chat and not getattr(tokenizer, "chat_template", None):
            raise EvalcoreError("This model has no chat template, so it cannot be scored as a chat.")
        windowing = Windowing(window, window if given.stride is None else given.stride, given.convention)
        if encoder_decoder is not None and prompts is not None:
            # No completion is cut, so neither a stride nor a convention has any effect.
            bos, windowing = not chat, Windowing(window, window, "lm-eval")
            documents = tokenize_pairs(encoder_decoder, tokenizer, texts, prompts, window=window, chat=chat)
        elif chat and prompts:
            bos, documents = False, tokenize_chats(tokenizer, texts, prompts)
        else:
            bos = (given.convention == "lm-eval" or adds_bos(tokenizer)) if given.bos is None else given.bos
            documents = tokenize(tokenizer, texts, prompts, bos=bos)
        plan = [list(windowing.cut(at, len(each.inputs), each.first)) for at, each in enumerate(documents)]
        if not any(plan):
            raise EvalcoreError(
                "Nothing is scored: the documents are empty, or have no token after their first."
            )
        self._given, self._tokenizer, self._shifted = given, tokenizer, not (bos or chat)
        self._context = _context(windowing, documents, plan, bos=bos, chat=chat)
        self.documents, self.windows = documents, [cut for cuts in plan for cut in cuts]
        #: By a document's number. It is kept, so that it can be asked for while a device works.
        self.locate = cache(lambda index: _locate(documents[index], plan[index]))

    def setup(self, model: Setting, *, label_count: int, reference: Setting | None = None) -> Setup:
        return Setup(
            sequences=True,
            label_count=label_count,
            shifted=self._shifted,
            dataset=self._given.dataset,
            model=model,
            tokenizer=describe_tokenizer(self._tokenizer),
            context=self._context,
            masking=None if self._given.prompts is None else "completions",
            reference=reference,
        )

    def rows(self) -> pa.Table:
        located = list(map(self.locate, range(len(self.documents))))
        tokenized = [
            TokenizedText(text, document.own.tokens, document.own.tokens[at.positions], at.spans)
            for text, document, at in zip(self._given.whole, self.documents, located, strict=True)
        ]
        tokens = _token_columns(self.documents, located)
        return pa.table(
            {**self._given.columns, **tokens, **round_trip_columns(self._tokenizer, tokenized, ())}
        )


class _Located(NamedTuple):
    """For each scored token of a document: its position, how many tokens it was predicted from, its bytes."""

    positions: Integers
    context_lengths: Integers
    spans: Spans | None


def _locate(document: Tokenized, windows: Sequence[Window]) -> _Located:
    scored = [np.arange(window.first, window.stop) for window in windows]
    seen = [at - window.start + len(document.source) for at, window in zip(scored, windows, strict=True)]
    positions, edges = np.concatenate([np.empty(0, np.int64), *scored]) - document.added, document.own.edges
    spans = None if edges is None else spans_at(edges, positions)
    return _Located(positions, np.concatenate([np.empty(0, np.int64), *seen]), spans)


def _token_columns(documents: Sequence[Tokenized], located: Sequence[_Located]) -> dict[str, pa.Array]:
    positions, context_lengths, spans = map(list, zip(*located, strict=True))
    columns = {
        "tokens": join_lists([document.own.tokens for document in documents]),
        "positions": join_lists(positions),
        "context_lengths": join_lists(context_lengths),
        "padded": pa.array([False] * len(documents)),
    }
    return columns if spans[0] is None else columns | {"spans": spans_column(spans)}


def _context(
    windowing: Windowing,
    documents: Sequence[Tokenized],
    plan: Sequence[Sequence[Window]],
    *,
    bos: bool,
    chat: bool,
) -> Setting:
    window, stride, convention = windowing.window, windowing.stride, windowing.convention
    words = [f"window {window}", *([f"stride {stride}"] if stride != window else [])]
    words += [
        "chat template" if chat else "BOS" if bos else "no BOS",
        *([convention] if convention != "lm-eval" else []),
    ]
    values = {"window": window, "stride": stride, "convention": convention, "bos": bos, "template": chat}
    if any(len(document.source) for document in documents):
        # An encoder reads the prompt both ways and apart from the completion, as no causal model does.
        cut = any(document.source_cut for document in documents)
        label = f"window {window}{', chat template' * chat}, prompts {'cut for' if cut else 'in'} an encoder"
        setting = Setting.of(values | {"encoder": True}, label=label)
        proof = () if cut else (fingerprint(Scheme.UNCUT, {"encoder": True, "template": chat}),)
        return replace(setting, fingerprints=(*proof, *setting.fingerprints))
    setting = Setting.of(values, label=", ".join(words))
    uncut = all(
        len(windows) == 1 and windows[0].start == 0 and windows[0].stop == len(document.inputs)
        for document, windows in zip(documents, plan, strict=True)
        if document.first < len(document.inputs)
    )
    proof = (uncut_fingerprint(bos=bos, template=chat),) if uncut else ()
    return replace(setting, fingerprints=(*proof, *setting.fingerprints))
