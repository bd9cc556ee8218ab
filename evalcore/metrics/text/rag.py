"""Retrieval-augmented answers: three separate rates, and the stage that each failure is due to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from evalcore._util.arrays import Floats
from evalcore._util.progress import Progress, silent
from evalcore._util.text import counted
from evalcore.errors import EvalcoreError
from evalcore.evidence import Chart
from evalcore.inputs.settings import protocol_settings
from evalcore.metrics.calls import Caller
from evalcore.metrics.estimates import Findings
from evalcore.metrics.examples import Examples, as_ids
from evalcore.metrics.text.rates import Outcomes, rate_result
from evalcore.metrics.text.samples import (
    SEVERAL,
    Answers,
    Samples,
    as_answers,
    as_flag,
    as_flags,
    as_list,
    sampled_rate,
    text_array,
)
from evalcore.protocol import GIVEN_LABELS, Setting, SettingLike
from evalcore.result import Result

STAGES = ("retrieval", "generation", "citation")

RETRIEVED = sampled_rate(
    "evidence_retrieved_rate",
    "Evidence retrieved",
    about="How often the passages handed to the model held the evidence. Retrieving more always raises it.",
)
CORRECT = sampled_rate(
    "answer_correct_rate",
    "Answer correct",
    about="How often the answer was right. It does not tell whether the passages were used.",
)
SUPPORTED = sampled_rate(
    "citation_support_rate",
    "Citations supported",
    about="The share of cited sources that support the answer. An answer that cites nothing is not in it.",
)


@dataclass(frozen=True)
class RagFindings(Findings):
    """The three rates, and how many samples failed at each stage. `supported` needs citations."""

    retrieved: Result
    correct: Result
    supported: Result | None
    failures: dict[str, int]


def rag(
    correct: Outcomes | Iterable[object],
    *,
    retrieved: Iterable[object],
    gold: Iterable[object] | None = None,
    cited: Iterable[object] | None = None,
    supports: Iterable[object] | Callable[..., object] | None = None,
    passages: Mapping[object, str] | None = None,
    all_gold: bool = False,
    prompt_ids: Iterable[object] | None = None,
    dataset: str | None = None,
    scorer: SettingLike | None = None,
    progress: Progress = silent,
    protocol: Mapping[str, SettingLike] | None = None,
) -> RagFindings:
    """Measure retrieval, generation and citation apart. Every list has one entry a sample.

    A sample fails if its answer is wrong or, where citations are measured, if it cites nothing or a source
    that does not support it. The failure is put down to the first stage that went wrong.

    Args:
        correct: What a check returned, or whether each answer is right.
        retrieved: The ids of the passages that the model was given; or whether the evidence was among them.
        gold: The ids of the passages that hold the evidence. One of them is enough, unless `all_gold`.
        cited: The ids of the passages that the answer cites.
        supports: A label for each citation, or a function `supports(source, answer)`. Left out, a cited
            source supports the answer if it is gold.
        passages: The texts by id, for the function. Without them it is given the ids.
        scorer: Who gave the labels.

    >>> rag([1, 0, 0], retrieved=[["a"], ["b"], ["x"]], gold=["a", "b", "c"]).failures
    {'retrieval': 1, 'generation': 1, 'citation': 0}
    """
    protocol_settings(protocol)  # A mistake is told before the work, and not after.
    given = GIVEN_LABELS if scorer is None else Setting.of(scorer)
    answers = Outcomes.of(correct, prompt_ids=prompt_ids, groups=None, scorer=None)
    answers = replace(answers, scorer=given) if answers.scorer is GIVEN_LABELS else answers
    samples = answers.samples
    key = _gold(samples, gold)
    citations = None if cited is None else _sources(samples, cited, "cited")
    judge = SupportJudge(supports, samples, passages, progress) if callable(supports) else None

    found, sources = _retrieval(samples, as_list(retrieved, name="retrieved"), key, all_gold, judge, given)
    support = _citation_support(samples, citations, key, judge or supports, given)
    stages = _stages(found.values, answers.values, support)
    tally = Counter(stages)
    failures = {stage: tally[stage] for stage in STAGES}

    columns = {"failures": samples.lists(pa.array(stages, pa.string()))}
    for name, lists in {"retrieved": sources, "cited": citations}.items():
        if lists is not None:
            columns[name] = samples.lists(text_array([", ".join(ids) for ids in lists]))
    if key:
        columns["gold"] = text_array([", ".join(ids) for ids in key])
    bars = ["succeeded", *STAGES]
    split = Chart("bars", "Where answers fail", "Stage", "Samples", bars, [tally[None], *failures.values()])
    measure = partial(rate_result, dataset=dataset, columns=columns, charts=[split])
    answered = measure(CORRECT, answers)
    answered = replace(
        answered,
        notes=(*_split_notes(tally, found.values, answers.values), *answered.notes),
        details={**answered.details, "failures": failures},
    )
    examples = samples.graded_against(key if supports is None else None)
    supported = support and _citation_rate(samples, support, examples, columns, split, dataset)
    return RagFindings(measure(RETRIEVED, found), answered, supported, failures).with_protocol(protocol)


def _sources(samples: Samples, lists: Iterable[object], name: str) -> list[Answers]:
    sources = as_answers(lists, name=name)
    samples.require_length(len(sources), name=name)
    return sources


def _gold(samples: Samples, gold: Iterable[object] | None) -> list[Answers] | None:
    if gold is None:
        return None
    key = samples.by_prompt([tuple(sorted(set(ids))) for ids in _sources(samples, gold, "gold")], name="gold")
    if not key or not any(key):
        raise EvalcoreError("gold names no passage for any prompt.")
    return key


def _retrieval(
    samples: Samples,
    retrieved: list[object],
    key: list[Answers] | None,
    all_gold: bool,
    judge: SupportJudge | None,
    given: Setting,
) -> tuple[Outcomes, list[Answers] | None]:
    """Whether each sample's evidence was retrieved, and the passages that were, if they are known."""
    samples.require_length(len(retrieved), name="retrieved")
    if any(isinstance(entry, bool | np.bool_) for entry in retrieved) or not (key or judge):
        name = "Without gold ids or a supports function, retrieved"
        return Outcomes(samples, as_flags(retrieved, name=name), scorer=given), None
    sources = _sources(samples, retrieved, "retrieved")
    if judge and not key:
        values = judge.on_retrieval(sources)
        examples = samples.graded_against(samples.expected)
        return Outcomes(samples, values, None, judge.call.setting, examples, judge.call.notes()), sources
    assert key
    enough = all if all_gold else any
    found = [
        enough(passage in ids for passage in key[prompt]) if key[prompt] else np.nan
        for ids, prompt in zip(sources, samples.codes.tolist(), strict=True)
    ]
    unkeyed = sum(not ids for ids in key)
    notes = (
        (f"{counted(unkeyed, 'prompt')} had no gold passage, and could not be judged.",) if unkeyed else ()
    )
    scorer = Setting("every gold passage" if all_gold else "any gold passage")
    return Outcomes(
        samples, np.array(found, float), None, scorer, samples.graded_against(key), notes
    ), sources


def _stages(found: Floats, correct: Floats, support: Support | None) -> list[str | None]:
    """The first stage that went wrong for each sample: None if it succeeded, "unknown" if that is."""
    miscited = unsure = np.zeros(len(found), dtype=np.bool_)
    if support:
        miscited = (support.unsupported > 0) | (support.supported + support.unjudged == 0)
        unsure = (support.unjudged > 0) & ~miscited
    succeeded = (correct == 1) & ~miscited
    stages = np.select(
        [succeeded & ~unsure, succeeded | np.isnan(correct) | np.isnan(found), found == 0, correct == 0],
        ["", "unknown", "retrieval", "generation"],
        "citation",
    )
    return [stage or None for stage in stages.tolist()]


def _split_notes(tally: Counter[str | None], found: Floats, correct: Floats) -> list[str]:
    causes = ", ".join(f"{tally[stage]:,} at {stage}" for stage in STAGES)
    unknown = f"; {tally['unknown']:,} could not be attributed" if tally["unknown"] else ""
    notes = [f"Failures: {causes}{unknown}."]
    if unaided := np.count_nonzero((found == 0) & (correct == 1)):
        notes.append(f"Right although the evidence was not retrieved: {counted(unaided, 'answer')}.")
    return notes


def _citation_rate(
    samples: Samples,
    support: Support,
    examples: Examples,
    columns: Mapping[str, object],
    split: Chart,
    dataset: str | None,
) -> Result | None:
    judged = support.supported + support.unsupported
    if not judged.any():
        if support.unjudged.any():
            raise EvalcoreError(" ".join(["No citation could be judged.", *support.notes]))
        return None
    caption = f"{support.supported.sum():,.0f} of {counted(judged.sum(), 'citation')}"
    if unjudged := support.unjudged.sum():
        caption += f", {unjudged:,.0f} not judged"
    if uncited := np.count_nonzero(judged + support.unjudged == 0):
        caption += f", {counted(uncited, 'answer')} with none"
    return samples.result(
        SUPPORTED,
        {
            "total": samples.sums(support.supported),
            "weight": samples.sums(judged),
            "outcomes": samples.lists(pa.array(support.unsupported == 0, mask=judged == 0)),
            **columns,
        },
        scorer=support.scorer,
        examples=examples,
        dataset=dataset,
        charts=[split],
        caption=caption,
        notes=support.notes,
    )


class Support(NamedTuple):
    """For each sample, how many of its citations support it, do not, and could not be judged."""

    supported: Floats
    unsupported: Floats
    unjudged: Floats
    scorer: Setting
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, verdicts: Iterable[Sequence[float]], scorer: Setting, notes: tuple[str, ...] = ()) -> Support:
        counts = np.array([(row.count(1), row.count(0), len(row)) for row in verdicts], dtype=np.float64).T
        return cls(counts[0], counts[1], counts[2] - counts[0] - counts[1], scorer, notes)


def _labelled(labels: Iterable[object], cited: Sequence[Answers] | None) -> list[list[float]]:
    """A verdict for each citation, from a list of them a sample, or from one that stands for all."""
    verdicts = []
    for index, entry in enumerate(as_list(labels, name="supports")):
        several = isinstance(entry, SEVERAL)
        row = [as_flag(label, "supports", index) for label in (entry if several else [entry])]
        sources = len(cited[index]) if cited and index < len(cited) else len(row)
        if several and len(row) != sources:
            raise EvalcoreError(
                f"Sample {index + 1} needs a support label a cited source, but has {len(row)} for {sources}."
            )
        verdicts.append(row if several else row * sources)
    return verdicts


class SupportJudge:
    """A user's `supports(source, answer)`, asked once about each source and answer."""

    def __init__(
        self,
        function: Callable[..., object],
        samples: Samples,
        passages: Mapping[object, str] | None,
        progress: Progress,
    ) -> None:
        self.call = Caller(function, positional=("source", "answer"), optional=("prompt",))
        if self.call.wanted and not samples.prompts:
            raise EvalcoreError(
                f"{self.call.setting} takes the prompt, but the prompts' texts were not given."
            )
        self._samples, self._progress = samples, progress
        self._passages = passages and dict(
            zip(as_ids(passages, name="passages"), passages.values(), strict=True)
        )
        self._asked: dict[tuple[str, str, int], float] = {}

    def on_citations(self, cited: Sequence[Answers]) -> list[list[float]]:
        outputs = self._samples.texts("Judging support")
        return self._verdicts(
            "Judging citations", cited, [() if text is None else (text,) for text in outputs]
        )

    def on_retrieval(self, retrieved: Sequence[Answers]) -> Floats:
        """Whether any retrieved passage supports an expected answer."""
        expected = self._samples.expected
        if not expected or not all(expected):
            raise EvalcoreError(
                "Without gold passage ids, every prompt needs an expected answer to look for."
            )
        answers = [expected[prompt] for prompt in self._samples.codes.tolist()]
        return np.array([_any(row) for row in self._verdicts("Judging retrieval", retrieved, answers)])

    def _verdicts(
        self, task: str, sources: Sequence[Answers], answers: Sequence[Answers]
    ) -> list[list[float]]:
        verdicts = []
        for index, (named, texts) in enumerate(zip(sources, answers, strict=True)):
            verdicts.append(
                [_any([self._ask(source, text, index) for text in texts] or [np.nan]) for source in named]
            )
            self._progress(task, index + 1, len(sources))
        return verdicts

    def _ask(self, source: str, answer: str, index: int) -> float:
        if self._passages and source not in self._passages:
            return 0  # an invented source supports nothing
        prompt = int(self._samples.codes[index])
        if (source, answer, prompt) not in self._asked:
            text = self._passages[source] if self._passages else source
            verdict = self.call(text, answer, prompt=self._samples.prompts and self._samples.prompts[prompt])
            self._asked[source, answer, prompt] = as_flag(verdict, f"What {self.call.setting} returns", index)
        return self._asked[source, answer, prompt]


def _citation_support(
    samples: Samples, cited: list[Answers] | None, key: list[Answers] | None, supports: object, given: Setting
) -> Support | None:
    """Judge citations by labels, by a function or else by the gold passages in `key`."""
    if isinstance(supports, Iterable):
        verdicts = _labelled(supports, cited)
        samples.require_length(len(verdicts), name="supports")
        return Support.of(verdicts, given)
    if cited is None:
        return None
    distinct = [tuple(dict.fromkeys(ids)) for ids in cited]
    if isinstance(supports, SupportJudge):
        return Support.of(supports.on_citations(distinct), supports.call.setting, supports.call.notes())
    if key is None:
        raise EvalcoreError(
            "To judge citations, give gold passage ids, support labels or a supports function."
        )
    verdicts = [
        [source in key[prompt] for source in ids]
        for ids, prompt in zip(distinct, samples.codes.tolist(), strict=True)
    ]
    return Support.of(verdicts, Setting("gold passages"))


def _any(verdicts: Sequence[float]) -> float:
    """1 if any is, NaN if any that is unknown could be, and otherwise 0."""
    return 1 if 1 in verdicts else float(np.sum(verdicts))
