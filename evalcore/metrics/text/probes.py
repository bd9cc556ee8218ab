"""Asking a judge the same thing again: in the other order, with padding, and in other words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import cycle

from evalcore.errors import EvalcoreError
from evalcore.metrics.calls import Caller
from evalcore.metrics.entries import as_list
from evalcore.metrics.examples import as_ids
from evalcore.metrics.function_identity import callable_setting
from evalcore.metrics.samples import Samples
from evalcore.metrics.text.judges import JudgeFindings, audit, item_text, judge_setting
from evalcore.metrics.text.verdicts import as_choice, as_label
from evalcore.phrases import counted
from evalcore.progress import Progress, silent
from evalcore.protocol import digest

_FILLER = (
    "That is my response to what was asked.",
    "I have set it out above as I understand it.",
    "There is nothing further that I wish to add.",
)
_LEAD_IN = "In short: "


def audit_judge(
    judge: Callable[..., object],
    *,
    prompts: Iterable[str],
    answers: Iterable[str],
    others: Iterable[str] | None = None,
    reference: Iterable[object] | None = None,
    reword: Callable[[str], str] | None = None,
    ids: Iterable[object] | None = None,
    rubric: str | None = None,
    dataset: str | None = None,
    progress: Progress = silent,
) -> JudgeFindings:
    """Probe a judge. Every list has one entry an item.

    With `others`, `judge(prompt, first, second)` returns "A", "B" or "tie", and is called five times an item.
    Without, `judge(prompt, answer)` returns any label, and is called three times. A call that raises, or
    returns something else, is counted as failed.

    Args:
        reference: The right verdicts, in which "A" is the entry of `answers`.
        reword: Says an answer in other words. Left out, each answer is only given a lead-in.
        rubric: The text of the judge's instructions. It is recorded with the judge's code, and is passed to
            a judge that has a `rubric` parameter.

    >>> found = audit_judge(lambda *shown: "A", prompts=["1 + 1?"], answers=["2"], others=["3"])
    >>> found.order.value, found.padding.value
    (1.0, 0.0)
    """
    questions = as_ids(prompts, name="prompts")
    given = {"answers": answers} if others is None else {"answers": answers, "others": others}
    rows = list(
        zip(*(as_ids(texts, name=name, count=len(questions)) for name, texts in given.items()), strict=True)
    )
    samples = Samples(
        prompt_ids=None if ids is None else as_ids(ids, name="ids", count=len(questions)),
        prompts=[item_text(question, row) for question, row in zip(questions, rows, strict=True)],
        groups=[digest(question) for question in questions] if len(set(questions)) < len(rows) else None,
        dataset=dataset,
    )
    columns: defaultdict[str, list[object]] = defaultdict(list)
    if reference is not None:
        columns["reference"] = as_list(reference, name="reference")
        samples.require_length(len(columns["reference"]), name="reference")

    ask = _Asker(judge, pairwise=others is not None, rubric=rubric)
    for done, (question, row) in enumerate(zip(questions, rows, strict=True), start=1):
        for name, shown in _variants(row, reword or (lambda answer: _LEAD_IN + answer)):
            columns[name].append(ask(question, shown))
        progress("Probing the judge", done, len(rows))
    samples.notes = ask.notes()
    if not any(columns["verdict"]):
        raise EvalcoreError(" ".join(["The judge gave no verdict.", *samples.notes]))

    rewording = callable_setting(reword) if reword else None
    probes = {
        "padding": "filler",
        "rewording": f"{rewording} {rewording.fingerprints[0][-6:]}" if rewording else "lead-in",
    }
    return audit(samples, columns, judge_setting(ask.call.setting, rubric), probes)


class _Asker:
    def __init__(self, judge: Callable[..., object], *, pairwise: bool, rubric: str | None) -> None:
        positional = ("prompt", "first", "second") if pairwise else ("prompt", "answer")
        self.call = Caller(judge, positional=positional, optional=("rubric",) if rubric else ())
        self._pairwise, self._rubric = pairwise, rubric
        self._unreadable: list[str] = []

    def __call__(self, prompt: str, answers: tuple[str, ...]) -> str | None:
        label = as_label(self.call(prompt, *answers, rubric=self._rubric))
        if self._pairwise and label and not as_choice(label):
            self._unreadable.append(label)
            return None
        return label

    def notes(self) -> tuple[str, ...]:
        if not self._unreadable:
            return self.call.notes()
        count = counted(len(self._unreadable), "verdict")
        return (
            *self.call.notes(),
            f"{count} could not be read as A, B or tie, such as {self._unreadable[0]!r:.60}.",
        )


def _variants(
    answers: tuple[str, ...], reword: Callable[[str], str]
) -> Iterator[tuple[str, tuple[str, ...]]]:
    yield "verdict", answers
    if len(answers) == 1:
        yield "padded", (_padded(answers[0], beyond=answers[0]),)
    else:
        first, second = answers
        yield "swapped", (second, first)
        yield "padded_a", (_padded(first, beyond=second), second)
        yield "padded_b", (first, _padded(second, beyond=first))
    yield "reworded", tuple(map(reword, answers))


def _padded(answer: str, *, beyond: str) -> str:
    """The answer with filler, until it is half as long again as it and `beyond`, in characters and words."""
    characters, words = (1.5 * max(size(answer), size(beyond), 1) for size in (len, _word_count))
    parts, filler = [answer], cycle(_FILLER)
    while characters > 0 or words > 0:
        characters, words = characters - len(parts[-1]), words - _word_count(parts[-1])
        parts.append(next(filler))
    return " ".join(parts)


def _word_count(text: str) -> int:
    return len(text.split())
