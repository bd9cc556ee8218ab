"""What a stored result records of how to make it again. The store is not trusted, so all of it is checked."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta

from evalcore.errors import EvalcoreError
from evalcore.metrics.likelihood.scored import FULL_CONTEXT, uncut_fingerprint
from evalcore.metrics.text import checks
from evalcore.metrics.text.diversity import distinct_n, duplicate_outputs, repetition, self_bleu
from evalcore.metrics.text.rates import Outcomes
from evalcore.protocol import GIVEN_LABELS, Scheme, Setting
from evalcore.result import Result

T = TypeVar("T")
Count = Annotated[int, Meta(ge=1, le=2**31)]
Text = Annotated[str, Meta(min_length=1)]
MAX_SAMPLES = 10_000
Depth = Annotated[int, Meta(ge=1, le=MAX_SAMPLES)]

OF_REFERENCE = ("kl_divergence", "top_1_agreement")
TOP_K = re.compile(r"top_([0-9]{1,9})_accuracy")
PASS_AT_K = re.compile(r"pass_(at|all)_([0-9]{1,9})")
_LIKELIHOOD = re.compile(
    rf"perplexity|bits_per_byte|word_perplexity|{TOP_K.pattern}|{'|'.join(OF_REFERENCE)}"
)
_REFINED = re.compile(r"(, (k=[0-9]+|failed=(yes|no))){1,2}$")
_BY_LABEL = {
    "exact match": checks.exact_match,
    "normalised match": checks.normalised_match,
    "contains the answer": checks.contains,
    "valid JSON": checks.valid_json,
}
_PHRASE = re.compile(r"'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\"")
_REGEX_FLAGS = re.IGNORECASE | re.MULTILINE | re.DOTALL | re.UNICODE | re.VERBOSE | re.ASCII


class NotRepeatableError(EvalcoreError):
    """The message says why, as a sentence about "it"."""


class Windows(msgspec.Struct, frozen=True, kw_only=True):
    """A `context`, as `score_texts` records it. With no window, each text was read whole."""

    window: Count | None
    stride: Count | None
    convention: Literal["lm-eval", "transformers"]
    bos: bool | None
    template: bool


class Decoding(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """The settings that shape a sample. Those that are None keep the defaults of `draw_samples`."""

    temperature: Annotated[float, Meta(ge=0, le=1e6)] | None = None
    top_p: Annotated[float, Meta(gt=0, le=1)] | None = None
    top_k: Count | None = None
    max_new_tokens: Count | None = None
    stop: Text | list[Text] | None = None

    def arguments(self) -> dict[str, Any]:
        return {name: value for name, value in msgspec.structs.asdict(self).items() if value is not None}


class _Prompting(msgspec.Struct, forbid_unknown_fields=True):
    system_prompt: str | None
    chat_template: bool


class _Counts(msgspec.Struct):
    samples: Depth


class _Pooling(msgspec.Struct):
    within: Literal["prompt", "all"]
    n: Annotated[int, Meta(ge=1, le=100)] = 4


class Rubric(msgspec.Struct, frozen=True):
    """What a served judge was asked. Its address is never stored."""

    judge: Text
    rubric: Text
    server: Text
    bounds: tuple[float, float] | None = None


class Recipe(NamedTuple):
    """How a result was made. It has `windows` or else `drawing`, which are arguments of `draw_samples`.

    Attributes:
        reference, function, rubric: What only the user can supply, by the names that were recorded.
    """

    windows: Windows | None = None
    drawing: dict[str, Any] | None = None
    reference: str = ""
    function: str = ""
    rubric: Rubric | None = None


def recipe_of(result: Result) -> Recipe:
    """Reads no evidence, so a table can ask for each of its cells."""
    is_likelihood = bool(_LIKELIHOOD.fullmatch(result.metric))
    if "extractor" in result.definition.protocol:
        raise NotRepeatableError("It measures a set of images. Generate those, and use `score images`.")
    if not (is_likelihood or "prompt" in result.conditions) or result.evidence is None:
        raise NotRepeatableError(
            "It was not measured by running a model on texts or prompts that are stored."
        )
    dataset = result.protocol.get("dataset")
    if not (dataset and dataset.fingerprint(Scheme.CONTENT)):
        raise NotRepeatableError(
            "It has no fingerprint of its texts, so no data could be shown to be the same."
        )
    if is_likelihood:
        reference = result.protocol.get("reference") if result.metric in OF_REFERENCE else None
        return Recipe(windows=_windows(result), reference=str(reference or ""))
    return _with_scorer(Recipe(drawing=_drawing(result)), result)


def is_served(result: Result) -> bool:
    return "model" in result.conditions and result.conditions["model"].is_served


def server_settings(result: Result) -> dict[str, Any]:
    """Sampling settings that only a server has. They go into requests, so the user must give them."""
    sampling = result.conditions.get("sampling")
    given = sampling.details if sampling and is_served(result) else {}
    return {name: value for name, value in given.items() if name not in Decoding.__struct_fields__}


def is_uncut(result: Result) -> bool:
    """Whether its window cut no text, so that any other that cuts none is the same."""
    return bool((context := result.protocol.get("context")) and context.fingerprint(Scheme.UNCUT))


def _windows(result: Result) -> Windows:
    context, masking = result.protocol.get("context"), result.protocol.get("masking")
    if context and (windows := _converted(context, Windows)):
        return windows
    if is_served(result) and context == FULL_CONTEXT:
        return Windows(window=None, stride=None, convention="lm-eval", bos=None, template=False)
    for bos in (True, False):
        if context and uncut_fingerprint(bos=bos) in context.fingerprints and str(masking) == "all tokens":
            return Windows(window=None, stride=None, convention="lm-eval", bos=bos, template=False)
    raise NotRepeatableError(
        "It was computed from given scores, and does not record how a model read the text."
    )


def _drawing(result: Result) -> dict[str, Any]:
    prompting = _converted(result.conditions["prompt"], _Prompting)
    sampling, further = result.conditions.get("sampling"), server_settings(result)
    own = {name: value for name, value in sampling.details.items() if name not in further} if sampling else {}
    decoding = _converted(sampling and replace(sampling, details=own), Decoding)
    counts = _converted(result.protocol.get("sample_count"), _Counts)
    if not (prompting and decoding and counts and decoding.max_new_tokens):
        raise NotRepeatableError("Its samples were drawn elsewhere, and it does not record every setting.")
    return {
        "samples": counts.samples,
        "system_prompt": prompting.system_prompt,
        "chat_template": None if prompting.chat_template else False,
        **decoding.arguments(),
    }


def _with_scorer(recipe: Recipe, result: Result) -> Recipe:
    scorer = result.protocol.get("scorer")
    if scorer and (rubric := _converted(scorer, Rubric)):
        return recipe._replace(rubric=rubric)
    if scorer and (diversity_measure(result) or any(built_in_checks(scorer))):
        return recipe
    is_rate = result.metric.endswith("_rate") or PASS_AT_K.fullmatch(result.metric)
    # The first release gave a function a fingerprint of content, which a refined scorer holds as a detail.
    if scorer and is_rate and Scheme.CONTENT in str([scorer.fingerprints, scorer.details.get("scorer")]):
        return recipe._replace(function=_REFINED.sub("", scorer.label))
    who = "labels that came with the samples" if GIVEN_LABELS.label in str(scorer) else f"“{scorer}”"
    raise NotRepeatableError(f"It was scored by {who}, which evalcore cannot run.")


def diversity_measure(result: Result) -> partial[Result] | None:
    """The function of samples that gave a result, if it is a measure of diversity."""
    if (pooling := _converted(result.protocol.get("scorer"), _Pooling)) is None:
        return None
    if found := re.fullmatch("distinct_([1-9][0-9]?)", result.metric):
        return partial(distinct_n, n=int(found[1]), within=pooling.within)
    return {
        "self_bleu": partial(self_bleu, n=pooling.n, within=pooling.within),
        "duplicate_outputs": partial(duplicate_outputs, within=pooling.within),
        "repetition": partial(repetition, n=pooling.n),
    }.get(result.metric)


def built_in_checks(scorer: Setting) -> Iterator[partial[Outcomes]]:
    """The check that a scorer's label spells out, if any. Only its fingerprint can confirm it."""
    label = _REFINED.sub("", scorer.label)
    kind, _, argument = label.partition(" ")
    with suppress(re.error, SyntaxError, TypeError, ValueError, OverflowError, RecursionError):
        if label in _BY_LABEL:
            yield partial(_BY_LABEL[label])
        elif kind == "regex" and argument:
            flags = int(scorer.details.get("flags", 0)) & _REGEX_FLAGS
            yield partial(checks.regex, pattern=re.compile(argument, flags))
        elif kind == "contains" and (phrases := _PHRASE.findall(argument)):
            yield partial(checks.contains, phrases=list(map(ast.literal_eval, phrases)))


def _converted(setting: Setting | None, kind: type[T]) -> T | None:
    try:
        return msgspec.convert(setting.details, kind) if setting and not setting.declared else None
    except msgspec.ValidationError:
        return None
