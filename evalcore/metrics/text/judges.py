"""A judge as an instrument: what moves its verdicts that should not, and how often it is right."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from evalcore._util.arrays import Floats
from evalcore._util.code_fingerprints import built_on, callable_setting, identity
from evalcore._util.progress import Progress, silent
from evalcore._util.text import counted
from evalcore.errors import EvalcoreError
from evalcore.evidence import Chart
from evalcore.inputs.settings import protocol_settings
from evalcore.metrics.calls import Caller
from evalcore.metrics.estimates import Findings
from evalcore.metrics.examples import as_ids
from evalcore.metrics.text.agreement import (
    OTHER_SIDE,
    Disagreement,
    NotAChoiceError,
    Verdicts,
    agreement,
    as_choice,
    as_label,
    changed,
    one_spelling,
)
from evalcore.metrics.text.rates import Outcomes, rate_result, refined
from evalcore.metrics.text.samples import Samples, as_list, text_array
from evalcore.protocol import Setting, SettingLike, digest
from evalcore.result import Direction, Estimator, Metric, Result

_rate = partial(Metric, direction=Direction.LOWER, estimator=Estimator.RATE, share=True)
ORDER = _rate(
    "judge_order_flip_rate",
    "Judge: changed by order",
    about="How often swapping the two answers changes the winner. A judge's own randomness counts too.",
)
PADDING = _rate(
    "judge_padding_flip_rate",
    "Judge: changed by padding",
    about="How often words that add nothing change the verdict. It speaks only for the padding tried.",
)
REWORDING = _rate(
    "judge_rewording_flip_rate",
    "Judge: changed by rewording",
    about="How often other words for the same thing change the verdict. A judge that never reads scores 0.",
)

_FILLER = (
    "That is my response to what was asked.",
    "I have set it out above as I understand it.",
    "There is nothing further that I wish to add.",
)
_LEAD_IN = "In short: "


class Shown(NamedTuple):
    """What a judge is shown: a prompt, and one answer or two."""

    prompt: str
    answers: tuple[str, ...]


class Asked(NamedTuple):
    """A judge's verdicts, with None for each that failed."""

    verdicts: list[Any]
    scorer: Setting
    notes: tuple[str, ...]


@runtime_checkable
class ServedJudge(Protocol):
    """An Endpoint, which is given every item at once."""

    def verdicts(self, items: Sequence[Shown], *, rubric: str, progress: Progress) -> Asked: ...


@dataclass(frozen=True)
class JudgeFindings(Findings):
    """How often each probe changed a verdict, and the agreement with the reference. None if not probed."""

    order: Result | None = None
    padding: Result | None = None
    rewording: Result | None = None
    agreement: Result | None = None
    kappa: Result | None = None
    disagreements: list[Disagreement] = field(default_factory=list, repr=False)


def audit_verdicts(
    verdicts: Iterable[object],
    *,
    swapped: Iterable[object] | None = None,
    padded: Iterable[object] | None = None,
    padded_a: Iterable[object] | None = None,
    padded_b: Iterable[object] | None = None,
    reworded: Iterable[object] | None = None,
    reference: Iterable[object] | None = None,
    ids: Iterable[object] | None = None,
    items: Iterable[str] | None = None,
    groups: Iterable[object] | None = None,
    judge: SettingLike | None = None,
    rubric: str | None = None,
    dataset: str | None = None,
    protocol: Mapping[str, SettingLike] | None = None,
) -> JudgeFindings:
    """Measure a judge from verdicts that it has already given. Every list has one entry an item.

    A verdict on two answers is "A" for the one shown first, "B" for the second, or "tie". A verdict on one
    answer is any label. None is a verdict that failed.

    Args:
        swapped: The verdicts with the answers shown the other way round, as the judge gave them. A judge that
            ignores order says "B" here where it said "A".
        padded: The verdicts with an answer padded. For pairs, `padded_a` and `padded_b` say which.
        reworded: The verdicts with the same things said in other words.
        items: The text of what was judged.
        groups: Items in one group, such as pairs for one prompt, are not independent.
        judge, rubric: Who judged, and the text of its instructions. Without either, the scorer is unknown.

    >>> audit_verdicts(["A", "A", "B"], swapped=["B", "A", "A"]).order.caption
    '1 of 3 items'
    """
    given = {
        "verdict": verdicts,
        "swapped": swapped,
        "padded": padded,
        "padded_a": padded_a,
        "padded_b": padded_b,
        "reworded": reworded,
        "reference": reference,
    }
    columns = {name: as_list(values, name=name) for name, values in given.items() if values is not None}
    if len(columns) == 1:
        raise EvalcoreError(
            "Verdicts alone tell nothing: give swapped, padded or reworded ones, or a reference."
        )
    samples = Samples(
        [as_label(verdict) for verdict in columns["verdict"]],
        prompt_ids=ids,
        prompts=items,
        groups=groups,
        dataset=dataset,
    )
    return _audit(samples, columns, judge_setting(judge, rubric)).with_protocol(protocol)


def _audit(
    samples: Samples,
    columns: Mapping[str, Sequence[object]],
    scorer: Setting | None,
    probes: Mapping[str, Setting] | None = None,
) -> JudgeFindings:
    """The findings from the lists of `audit_verdicts`. `probes` names the padding and rewording, if known."""
    if samples.ids and len(samples.ids) < len(samples):
        raise EvalcoreError(
            f"Each item needs one row, with its verdicts side by side, but the id "
            f"{samples.ids[samples.counts.argmax()]!r} has {samples.counts.max()}."
        )
    said = _spelled_alike(samples, columns)
    first = said["verdict"]
    samples.outputs = list(first)
    again: dict[Metric, list[Verdicts]] = {
        ORDER: [[OTHER_SIDE[verdict] for verdict in said["swapped"]]] if "swapped" in said else [],
        PADDING: [said[name] for name in ("padded", "padded_a", "padded_b") if name in said],
        REWORDING: [said["reworded"]] if "reworded" in said else [],
    }
    changes = {metric: changed(first, others) for metric, others in again.items() if others}
    shown = {name: samples.lists(text_array(labels)) for name, labels in said.items() if name != "verdict"}
    charts = _charts(changes)
    notes = {ORDER: _position_note(said), PADDING: _padding_note(said)}

    def flips(metric: Metric, probe: str) -> Result | None:
        if metric not in changes:
            return None
        probed = _probed(scorer, probe, probes[probe]) if probes and probe in probes else scorer
        outcomes = Outcomes(samples, changes[metric], scorer=probed, notes=notes.get(metric, ()), unit="item")
        return rate_result(metric, outcomes, columns=shown, charts=charts)

    findings = JudgeFindings(flips(ORDER, "order"), flips(PADDING, "padding"), flips(REWORDING, "rewording"))
    if "reference" not in said:
        return findings
    rate, kappa, disagreements = agreement(samples, first, said["reference"], scorer, shown, charts)
    return replace(findings, agreement=rate, kappa=kappa, disagreements=disagreements)


def _probed(scorer: Setting | None, probe: str, means: Setting) -> Setting | None:
    name = " ".join([means.label, *(entry[-6:] for entry in means.fingerprints[:1])])
    probed = refined(scorer, **{probe: name})
    return probed and built_on(probed, means)


def judge_setting(judge: SettingLike | None, rubric: str | None) -> Setting | None:
    """The `scorer` for a judge and the text of its rubric, whose spacing does not matter."""
    named = None if judge is None else Setting.of(judge)
    if rubric is None:
        return named
    text = " ".join(rubric.split())
    label = f"{named or 'a judge'}, rubric {digest(text)[:6]}"
    return built_on(Setting.of({"judge": named and identity(named), "rubric": text}, label=label), named)


def item_text(prompt: str, answers: Sequence[str]) -> str:
    """What was judged, as one text."""
    named = answers if len(answers) < 2 else (f"A: {answers[0]}", f"B: {answers[1]}")
    return "\n\n".join([prompt, *named])


def _spelled_alike(samples: Samples, columns: Mapping[str, Sequence[object]]) -> dict[str, Verdicts]:
    labels = {name: [as_label(verdict) for verdict in values] for name, values in columns.items()}
    pairwise = not labels.keys().isdisjoint(("swapped", "padded_a", "padded_b"))
    for name, column in labels.items():
        samples.require_length(len(column), name=name)
        if pairwise and (odd := [label for label in dict.fromkeys(column) if label and not as_choice(label)]):
            raise NotAChoiceError(odd[0], name, column.index(odd[0]))
    used = {label for column in labels.values() for label in column if label}
    spelling = {label: as_choice(label) for label in used} if pairwise else one_spelling(used)
    return {name: [label and spelling[label] for label in column] for name, column in labels.items()}


def _charts(changes: Mapping[Metric, Floats]) -> list[Chart]:
    shares = {
        metric.label.split()[-1]: float(np.nanmean(flips))
        for metric, flips in changes.items()
        if not np.isnan(flips).all()
    }
    chart = Chart(
        "bars", "What changes the verdict", "Probe", "Share of items", [*shares], [*shares.values()]
    )
    return [chart] if shares else []


def _position_note(said: Mapping[str, Verdicts]) -> tuple[str, ...]:
    sides = Counter([*said["verdict"], *said.get("swapped", ())])
    decided = counted(sides["A"] + sides["B"], "decided verdict")
    return (
        f"The answer shown first won {sides['A']:,} of {decided}; it wins half if order does not matter.",
    )


def _padding_note(said: Mapping[str, Verdicts]) -> tuple[str, ...]:
    rank = {"A": 1, "tie": 0, "B": -1}
    moves = Counter(
        np.sign(rank[after] - rank[before]) * sign
        for name, sign in (("padded_a", 1), ("padded_b", -1))
        for before, after in zip(said["verdict"], said.get(name, ()), strict=False)
        if before and after
    )
    helped, harmed = counted(moves[1], "time"), counted(moves[-1], "time")
    return (f"Padding helped the padded answer {helped}, and harmed it {harmed}.",) if moves else ()


def audit_judge(
    judge: Callable[..., object] | ServedJudge,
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
    protocol: Mapping[str, SettingLike] | None = None,
) -> JudgeFindings:
    """Probe a judge. Every list has one entry an item.

    With `others`, `judge(prompt, first, second)` returns "A", "B" or "tie", and is called five times an item.
    Without, `judge(prompt, answer)` returns any label, and is called three times. A call that raises, or
    returns something else, is counted as failed. An Endpoint is asked by the `rubric` which of two answers
    is better, or yes or no of one.

    Args:
        reference: The right verdicts, in which "A" is the entry of `answers`.
        reword: Says an answer in other words. Left out, each answer is only given a lead-in.
        rubric: The text of the judge's instructions. It is recorded with the judge's code, and is passed to
            a judge that has a `rubric` parameter.

    >>> found = audit_judge(lambda *shown: "A", prompts=["1 + 1?"], answers=["2"], others=["3"])
    >>> found.order.value, found.padding.value
    (1.0, 0.0)
    """
    protocol_settings(protocol)  # A mistake is told before the work, and not after.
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

    variants = [
        (name, Shown(question, shown))
        for question, row in zip(questions, rows, strict=True)
        for name, shown in _variants(row, reword or (lambda answer: _LEAD_IN + answer))
    ]
    items = [item for _, item in variants]
    if isinstance(judge, ServedJudge):
        verdicts, scorer, samples.notes = judge.verdicts(items, rubric=rubric or "", progress=progress)
    else:
        verdicts, scorer, samples.notes = _called(judge, items, rubric, progress)
    for (name, _), verdict in zip(variants, verdicts, strict=True):
        columns[name].append(verdict)
    if not any(columns["verdict"]):
        raise EvalcoreError(" ".join(["The judge gave no verdict.", *samples.notes]))

    probes = {
        "padding": Setting("filler"),
        "rewording": callable_setting(reword) if reword else Setting("lead-in"),
    }
    return _audit(samples, columns, scorer, probes).with_protocol(protocol)


def _called(
    judge: Callable[..., object], items: Sequence[Shown], rubric: str | None, progress: Progress
) -> Asked:
    pairwise = len(items[0].answers) > 1
    positional = ("prompt", "first", "second") if pairwise else ("prompt", "answer")
    call = Caller(judge, positional=positional, optional=("rubric",) if rubric else ())
    verdicts, unreadable = [], []
    for done, (prompt, answers) in enumerate(items, start=1):
        label = as_label(call(prompt, *answers, rubric=rubric))
        if pairwise and label and not as_choice(label):
            unreadable.append(label)
            label = None
        verdicts.append(label)
        progress("Probing the judge", done, len(items))
    notes = call.notes()
    if unreadable:
        count = counted(len(unreadable), "verdict")
        notes += (f"{count} could not be read as A, B or tie, such as {unreadable[0]!r:.60}.",)
    return Asked(verdicts, judge_setting(call.setting, rubric) or call.setting, notes)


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
