"""Which passages hold a question's evidence, and which cited ones support an answer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from evalcore.arrays import Floats
from evalcore.errors import EvalcoreError
from evalcore.metrics.calls import Caller
from evalcore.metrics.entries import SEVERAL, Answers, as_flag, as_list
from evalcore.metrics.examples import as_ids
from evalcore.metrics.samples import Samples
from evalcore.progress import Progress
from evalcore.protocol import Setting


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


def citation_support(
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
