"""Any function of all the outputs and their references, such as BLEU or chrF."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from evalcore._util.arrays import Floats, Integers
from evalcore._util.code_fingerprints import callable_setting
from evalcore._util.text import counted
from evalcore.errors import EvalcoreError
from evalcore.evidence import Evidence
from evalcore.metrics.estimates import with_protocol
from evalcore.metrics.examples import Examples, is_absent
from evalcore.metrics.scores.naming import named_metric
from evalcore.metrics.scores.values import as_number, samples_of
from evalcore.metrics.text.samples import Samples, as_list, first_seen_codes, text_array
from evalcore.protocol import Setting, SettingLike, digest, sample_count
from evalcore.result import UNNAMED_DATASET, Direction, Estimator, Result
from evalcore.stats.estimators import Clusters, estimate
from evalcore.stats.resampling import resample

_ABOUT = "One score for all the outputs together. It does not tell which of them are good."

#: The score of the samples at these indices.
Scorer = Callable[[Integers], float]


def corpus_score(
    function: Callable[[Any, Any], Any] | Any,
    outputs: Iterable[object] | None = None,
    references: Iterable[object] | None = None,
    *,
    name: str,
    scorer: SettingLike | None = None,
    direction: Direction | str | None = None,
    prompt_ids: Iterable[object] | None = None,
    groups: Iterable[object] | None = None,
    samples: Samples | None = None,
    dataset: str | None = None,
    protocol: Mapping[str, SettingLike] | None = None,
) -> Result:
    """`function(outputs, references)`, with an interval, and with all that a paired test will need.

    The function is also called on parts of the examples. Their values stay with the result, so that a
    comparison needs no function.

    Args:
        function: Takes two lists, or arrays if it was given arrays, and returns a number. It must not
            depend on the examples' order. A sacreBLEU metric, such as `sacrebleu.CHRF()`, is faster.
        outputs, references: One entry a sample, of any type. An entry of `references` may be a list.
        scorer: The function's name and settings. Left out, its code, or sacreBLEU's signature.
        prompt_ids: The prompt of each entry. Left out, the references identify the examples.
        samples: In place of `prompt_ids` and `groups`, and of `outputs` and `references` if it has outputs
            and expected answers. Its prompts and conditions travel with the result.
        name: As for `mean_score`, like `direction`, `groups`, `dataset` and `protocol`.

    >>> def length_ratio(outputs, references):
    ...     return len("".join(outputs)) / len("".join(references))
    >>> corpus_score(length_ratio, ["ab", "c"], ["ab", "cdef"], name="length_ratio").value
    0.5
    """
    metric = named_metric(name, direction, Estimator.WHOLE_SET, _ABOUT)
    if isinstance(samples, Samples):
        outputs = samples.outputs if outputs is None else outputs
        references = _expected(samples) if references is None else references
    written, wanted = _entries(outputs, "outputs"), _entries(references, "references")
    if len(written) != len(wanted):
        raise EvalcoreError(
            f"references has {len(wanted):,} entries, but there are {len(written):,} outputs. "
            "Give one entry an output, which is a list if it has several references."
        )
    samples = samples_of(len(written), None, "outputs", prompt_ids=prompt_ids, groups=groups, samples=samples)
    dataset, is_sacrebleu = dataset or samples.dataset, _is_sacrebleu_metric(function)
    # The code is read before it runs, as running may fill what it uses.
    setting = (
        Setting.of(scorer) if scorer is not None else None if is_sacrebleu else callable_setting(function)
    )
    try:
        score: Scorer = (_SacreBleu if is_sacrebleu else _from_function)(function, written, wanted)
        value = score(np.arange(len(written)))
    except Exception as error:  # a user's code may raise anything
        called = getattr(function, "__name__", type(function).__name__)
        raise EvalcoreError(
            f"{called} failed on the {counted(len(written), 'output')} of {metric.name}: "
            f"{type(error).__name__}: {error!s:.200}"
        ) from error

    each_sample = _as_texts([_joined(entry) for entry in wanted])
    answers = [" | ".join(dict.fromkeys(texts)) for texts in samples.lists(each_sample).to_pylist()]
    examples = _identified(samples.examples, answers)
    names = examples.ids or examples.contents
    units = examples.groups if len(set(examples.groups or ())) > 1 else None
    # Without names, the positions are sorted as they are, and nothing is paired.
    keys = units or _numbered(names or [""] * len(answers))
    codes = first_seen_codes(keys)
    found, resamples, failure = resample(
        score, value, codes[samples.codes], list(dict.fromkeys(keys)), is_cheap=is_sacrebleu
    )
    if resamples and not names:
        resamples = resamples._replace(key="")
    known = {
        "dataset": examples.dataset(dataset),
        "sample_count": sample_count(examples=len(answers), samples=samples.depth.samples),
        "scorer": setting or _signature(function),
    }
    shown = {**samples.shown, "expected": text_array(answers), "outputs": samples.lists(_as_texts(written))}
    table = pa.table({**examples.columns(), **shown})
    if isinstance(score, _SacreBleu) and found.stderr:
        # Every example can then be left out, which gives a steadier error than a few dozen blocks do.
        sums = {"total": score.pseudo_values(samples, value), "weight": np.ones(len(table))}
        table = pa.table({**examples.columns(), **shown, **sums})
        found = estimate(Clusters.of(table), Estimator.RATIO)._replace(value=value)
    result = Result(
        definition=metric,
        dataset=dataset or UNNAMED_DATASET,
        n=len(answers),
        protocol={field: each for field, each in known.items() if each},
        conditions=samples.conditions,
        seed=samples.seed,
        notes=(*filter(None, [failure]), *samples.all_notes()),
        details=resamples.as_details() if resamples else {},
        evidence=Evidence.of(table),
        **found._asdict(),
    )
    return with_protocol(result, protocol)


def _is_sacrebleu_metric(function: Any) -> bool:
    """sacreBLEU's functions take a list for each set of references, and score any other shape wrongly."""
    if hasattr(function, "_extract_corpus_statistics") and not isinstance(function, type):
        return True
    if not callable(function):
        raise EvalcoreError(f"corpus_score takes a function first, but got {type(function).__name__}.")
    inner = function.func if isinstance(function, partial) else function
    if str(getattr(inner, "__module__", "")).partition(".")[0] == "sacrebleu":
        raise EvalcoreError(
            f"In place of sacreBLEU's {inner.__name__}, give a metric with its settings, "
            "such as sacrebleu.BLEU() or sacrebleu.CHRF(word_order=2)."
        )
    return False


def _expected(samples: Samples) -> list[object] | None:
    """A text a sample, or a list for each if any prompt has several answers."""
    if samples.expected is None:
        return None
    is_single = max(map(len, samples.expected)) == 1
    answers = [(each[0] if is_single else list(each)) if each else None for each in samples.expected]
    return [answers[code] for code in samples.codes]


def _entries(values: Any, name: str) -> Any:
    if values is None:
        raise EvalcoreError(f"corpus_score needs {name}. Give them, or samples= that hold them.")
    entries = values if isinstance(values, np.ndarray) and values.ndim else as_list(values, name=name)
    if not len(entries):
        raise EvalcoreError(f"{name} is empty, so there is nothing to measure.")
    if (index := next((index for index, entry in enumerate(entries) if is_absent(entry)), None)) is not None:
        raise EvalcoreError(
            f"{name} is missing at index {index}. A corpus score needs every entry: "
            'give a failed output as "", so that it counts against the score.'
        )
    return entries


def _from_function(function: Callable[[Any, Any], Any], outputs: Any, references: Any) -> Scorer:
    def part(entries: Any, rows: Integers) -> Any:
        return entries[rows] if isinstance(entries, np.ndarray) else [entries[row] for row in rows.tolist()]

    def score(rows: Integers) -> float:
        returned = function(part(outputs, rows), part(references, rows))
        # sacreBLEU's functions return their number in a record.
        number = as_number(getattr(returned, "score", returned))
        if number is None or not math.isfinite(number):
            raise ValueError(f"it must return a finite number, but returned {returned!r:.60}")
        return number

    return score


class _SacreBleu:
    """sacreBLEU's scores are functions of sums, so each sentence is read once, as in its own paired test."""

    def __init__(self, metric: Any, outputs: Any, references: Any) -> None:
        lists = [[entry] if isinstance(entry, str) else list(entry) for entry in references]
        depth = max(map(len, lists))
        streams = list(zip(*([*entry, *[None] * (depth - len(entry))] for entry in lists), strict=True))
        self._statistics = np.array(metric._extract_corpus_statistics(list(outputs), streams))
        self._from_sums = metric._compute_score_from_stats

    def __call__(self, rows: Integers) -> float:
        return float(self._from_sums(self._statistics[rows].sum(axis=0).tolist()).score)

    def pseudo_values(self, samples: Samples, value: float) -> Floats:
        """Tukey's, one a prompt, about the whole's value. They pair as plain scores do."""
        own = np.column_stack([samples.sums(column) for column in self._statistics.T])
        rest = np.array([self._from_sums(sums).score for sums in (own.sum(axis=0) - own).tolist()])
        return np.asarray(value + (len(rest) - 1) * (rest.mean() - rest))


def _signature(metric: Any) -> Setting:
    """sacreBLEU's own, which leaves out the order of BLEU and the beta of chrF."""
    number = getattr(metric, "max_ngram_order", getattr(metric, "beta", ""))
    return Setting(f"{type(metric).__name__}{number} {metric.get_signature()}")


def _joined(reference: Any) -> Any:
    """A list of one text is that text, so that either way of giving it is the same dataset."""
    texts = reference.tolist() if isinstance(reference, np.ndarray) else reference
    is_texts = isinstance(texts, list | tuple) and all(isinstance(each, str) for each in texts)
    return " | ".join(texts) if is_texts else reference


def _as_texts(entries: Any) -> pa.Array:
    def plain(value: Any) -> object:
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        return value.tolist() if hasattr(value, "tolist") else repr(value)

    encode = partial(json.dumps, ensure_ascii=False, default=plain, skipkeys=True)
    return text_array([entry if isinstance(entry, str) else encode(entry) for entry in entries])


def _identified(examples: Examples, answers: Sequence[str]) -> Examples:
    """To change the references is to change the dataset. Class labels alone, though, identify nothing."""
    if names := examples.ids or examples.contents:
        return replace(
            examples, contents=[digest(f"{name}\0{text}") for name, text in zip(names, answers, strict=True)]
        )
    return (
        replace(examples, contents=list(map(digest, answers)))
        if 2 * len(set(answers)) > len(answers)
        else examples
    )


def _numbered(names: Sequence[str]) -> list[str]:
    """Examples with one name are told apart by their order."""
    seen: dict[str, int] = {}
    keys = []
    for name in names:
        seen[name] = seen.get(name, 0) + 1
        keys.append(f"{name}\0{seen[name]}")
    return keys
