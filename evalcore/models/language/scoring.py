"""From a language model and texts to Predictions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np

from evalcore._util.arrays import Integers
from evalcore._util.progress import Progress, silent
from evalcore.errors import EvalcoreError, require_count
from evalcore.metrics.examples import Examples, as_ids
from evalcore.metrics.likelihood.batches import identity_columns
from evalcore.metrics.likelihood.predictions import Predictions
from evalcore.metrics.likelihood.ranks import Divergence, Ranks, start_ranking
from evalcore.models.cache import OutputCache
from evalcore.models.distributed import World, torchrun_world
from evalcore.models.language.architectures import is_encoder_decoder
from evalcore.models.language.causal_lm import CausalLM, LoadOptions, as_causal_lm, evaluating
from evalcore.models.language.forward import Scorer
from evalcore.models.language.reading import DEFAULT_WINDOW, Reading, TextsToScore
from evalcore.models.language.reference import Comparer, as_reference, reference_setting
from evalcore.models.language.tokenization import Tokenized
from evalcore.models.language.windows import Window, batches_by_length
from evalcore.models.loading import require_torch
from evalcore.models.served.endpoint import Endpoint
from evalcore.models.served.scoring import score_served
from evalcore.protocol import digest


def score_texts(
    model: Any,
    texts: Iterable[str],
    *,
    tokenizer: Any = None,
    prompts: Iterable[str] | None = None,
    against: Any = None,
    window: int | None = None,
    stride: int | None = None,
    convention: str = "lm-eval",
    bos: bool | None = None,
    chat_template: bool = False,
    batch_size: int | None = None,
    dataset: str | None = None,
    example_ids: Iterable[object] | None = None,
    groups: Iterable[object] | None = None,
    slices: Iterable[object] | None = None,
    distributed: bool = False,
    progress: Progress = silent,
    **loading: Unpack[LoadOptions],
) -> Predictions:
    """Score each text with a language model. A named model's interrupted run resumes when repeated.

    Args:
        model: A hub name, a folder, an Endpoint, or a Hugging Face model, which then needs `tokenizer`.
        prompts: One for each text. The texts are then completions, and only they are scored. An
            encoder-decoder model needs them.
        against: A reference model with the same tokenizer, for `kl_divergence` and `top_1_agreement`. A name
            or a folder is loaded in float32, on the model's device. A model in memory runs as it is.
        window: The most tokens that the model reads at once. By default, the most that it can.
        stride: How far each window moves on. By default, a whole window.
        convention: "lm-eval" or "transformers", for how the windows are laid.
        bos: Whether a BOS opens each document, so that its first token is scored. By default, as the
            convention has it: always with lm-eval, and with transformers if the tokenizer adds one.
        chat_template: Whether each prompt goes through the model's own, which then decides on the BOS.
        batch_size: Windows in a batch. It changes only the speed.
        distributed: Share the work between torchrun's processes, which must all call this with the same
            texts. Rank 0 gets the Predictions, and the others get empty ones.
        revision, device, dtype, trust_remote_code: How a named model is loaded.
    """
    texts = as_ids(texts, name="texts")
    asked = None if prompts is None else as_ids(prompts, name="prompts", count=len(texts))
    whole = texts if asked is None else list(map(str.__add__, asked, texts))
    columns = identity_columns(
        {"texts": whole, "example_ids": example_ids, "groups": groups, "slices": slices}, len(texts)
    )
    Examples(ids=columns["id"].to_pylist() if "id" in columns else None)  # repeated ids are refused at once
    if chat_template and (asked is None or bos is not None):
        raise EvalcoreError("A chat needs prompts and completions, and its template decides on the BOS.")
    size = None if batch_size is None else require_count(batch_size, name="batch_size")

    given = TextsToScore(
        texts=texts,
        prompts=asked,
        whole=whole,
        columns=columns,
        dataset=dataset,
        window=window,
        stride=stride,
        convention=convention,
        bos=bos,
        chat_template=chat_template,
    )
    if isinstance(model, Endpoint):
        if loading or against is not None or tokenizer is not None:
            raise EvalcoreError(
                "A served model takes no against= or loading options, and its Endpoint has the tokenizer."
            )
        with torchrun_world(distributed) as world:
            found = world.broadcast(score_served(model, given, progress) if world.leads else None)
        assert found is not None
        return found if world.leads else Predictions(found.setup, found.rows[:0], Ranks.concat([]))

    trusted = loading.get("trust_remote_code", False)
    if isinstance(against, str | Path) and not isinstance(model, str | Path):
        loading.pop("trust_remote_code", None)  # it is for the reference alone
    lm = as_causal_lm(model, tokenizer, loading)
    reference = None if against is None else as_reference(against, lm, whole, trust_remote_code=trusted)
    return _score_locally(lm, reference, given, size, distributed, progress)


def _score_locally(
    lm: CausalLM,
    reference: CausalLM | None,
    given: TextsToScore,
    size: int | None,
    distributed: bool,
    progress: Progress,
) -> Predictions:
    has_encoder = is_encoder_decoder(lm.model)
    if has_encoder and (given.prompts is None or given.bos is False):
        raise EvalcoreError(
            f"{lm.setting} is an encoder-decoder model, which scores a completion given a prompt. "
            + (
                "Give a table with prompt and completion, or prompts=."
                if given.prompts is None
                else "It always does so from its start token, so it takes no --no-bos."
            )
        )
    reading = Reading(given, lm.tokenizer, _window(lm, given.window), lm.model if has_encoder else None)
    documents, windows = reading.documents, reading.windows
    models = [lm] if reference is None else [lm, reference]
    if reference:
        _window(reference, max(max(cut.length, len(documents[cut.document].source)) for cut in windows))
    with ExitStack() as stack:
        for each in models:
            stack.enter_context(evaluating(each.model))
        world = stack.enter_context(torchrun_world(distributed))
        scorers = [Scorer(each.model) for each in models]
        scores = _score_windows(
            scorers, models, documents, windows, size, progress, world, meanwhile=reading.locate
        )
    setup = reading.setup(
        lm.setting, label_count=scorers[0].vocabulary, reference=reference and reference_setting(reference)
    )
    rows = reading.rows()
    return Predictions(setup, rows if world.leads else rows[:0], *scores)


class _Scores(NamedTuple):
    """What is kept of some scored tokens."""

    ranks: Ranks
    divergence: Divergence | None

    @classmethod
    def concat(cls, parts: Sequence[_Scores], *, against: bool) -> _Scores:
        beside = Divergence.concat([part.divergence for part in parts if part.divergence])
        return cls(Ranks.concat([part.ranks for part in parts]), beside if against else None)

    @classmethod
    def from_bytes(cls, data: bytes, window: Window) -> _Scores:
        size = (window.stop - window.first) * len(Ranks.zeros(1).to_bytes())
        return cls(Ranks.from_bytes(data[:size]), Divergence.from_bytes(data[size:]) if data[size:] else None)

    def to_bytes(self) -> bytes:
        return b"".join(part.to_bytes() for part in self if part)

    def part(self, where: slice) -> _Scores:
        return _Scores(self.ranks.part(where), self.divergence.part(where) if self.divergence else None)


def _start(
    scorers: Sequence[Scorer], batch: Sequence[Window], documents: Sequence[Tokenized]
) -> Callable[[], _Scores]:
    """Start the model, and its reference if it has one, on a batch. The function returned waits for them."""
    torch, started = require_torch(), []
    try:
        with torch.no_grad():  # what a model keeps from inference mode cannot be trained with
            comparer = Comparer(scorers[1].logits(batch, documents, sparing=True)) if scorers[1:] else None
            for piece in scorers[0].logits(batch, documents):
                started.append(start_ranking(*piece))
                if comparer:
                    comparer.add(piece)
                del piece  # before the next is made
    except torch.OutOfMemoryError as error:
        raise EvalcoreError(
            f"The device ran out of memory on {len(batch)} windows of up to {batch[0].length:,} tokens. "
            "Try a smaller --batch-size or --window, or --dtype bfloat16."
        ) from error
    return lambda: _Scores(Ranks.concat([wait() for wait in started]), comparer.wait() if comparer else None)


def _score_windows(
    scorers: Sequence[Scorer],
    models: Sequence[CausalLM],
    documents: Sequence[Tokenized],
    windows: Sequence[Window],
    size: int | None,
    progress: Progress,
    world: World,
    *,
    meanwhile: Callable[[int], object],
) -> _Scores:
    """The scores of all windows. `meanwhile` is called with each window's document while the device works."""
    sources = [document.source for document in documents]
    inputs = [document.inputs for document in documents] + list(filter(len, sources))
    highest = max(int(tokens.max(initial=0)) for tokens in inputs)
    for scorer, lm in zip(scorers, models, strict=True):
        if highest >= scorer.vocabulary:
            raise EvalcoreError(
                f"The tokenizer gives the token {highest:,}, but {lm.setting} knows only "
                f"{scorer.vocabulary:,}. They do not belong together."
            )
    # Whole batches are shared out, so that each window meets the same neighbours however many processes run.
    tokens, lengths = scorers[0].batch_tokens, list(map(len, sources))
    batches = world.share(batches_by_length(windows, tokens=tokens, size=size, sources=lengths))
    own = [window for batch in batches for window in batch]
    with OutputCache("scoring", _cache_name(models, inputs, windows)) as store:
        scored = {
            window: _Scores.from_bytes(saved, window) for window in own if (saved := store.get(window.key))
        }
        total, done = (sum(window.length for window in some) for some in (own, scored))
        task = "Resuming tokens" if done else "Scoring tokens"
        progress(task, done, total)
        for batch in batches:
            if left := [window for window in batch if window not in scored]:
                wait = _start(scorers, left, documents)
                for window in left:
                    meanwhile(window.document)
                scores, start = wait(), 0
                for window in left:
                    scored[window] = scores.part(slice(start, start := start + window.stop - window.first))
                store.put({window.key: scored[window].to_bytes() for window in left})
                progress(task, done := done + sum(window.length for window in left), total)
    shards = world.gather(scored)
    if world.leads:
        store.delete()
    scored = {window: scores for shard in shards or () for window, scores in shard.items()}
    return _Scores.concat([scored[window] for window in windows] if shards else [], against=len(models) > 1)


def _cache_name(
    models: Sequence[CausalLM], inputs: Sequence[Integers], windows: Sequence[Window]
) -> str | None:
    """All that a window's scores depend on."""
    keys = [lm.cache_key for lm in models if lm.cache_key]
    if len(keys) < len(models):
        return None
    tokens = (digest(part.tobytes()) for part in (*inputs, np.array(windows)))
    return digest(",".join([*keys, *tokens]))


def _window(lm: CausalLM, wanted: int | None) -> int:
    longest = lm.longest_context
    if wanted is None:
        # A tokenizer that knows of no limit says 1e30.
        stated = lm.tokenizer.model_max_length
        return longest or (int(stated) if stated < 1e9 else DEFAULT_WINDOW)
    if longest and require_count(wanted, name="window") > longest:
        raise EvalcoreError(f"The window is {wanted:,} tokens, but {lm.setting} reads at most {longest:,}.")
    return wanted
