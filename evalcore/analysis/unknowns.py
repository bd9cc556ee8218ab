"""What runs leave unknown, and what declaring it would change."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from evalcore.comparison.rule import apply_rule, open_fields_of
from evalcore.comparison.verdicts import Verdict
from evalcore.protocol import CONDITION_FIELDS, FIELDS, PROTOCOL_FIELDS, with_own_fields
from evalcore.result import Result, condition_fields, protocol_fields, settings_of
from evalcore.run import Run


@dataclass(slots=True)
class OpenField:
    """A field that some results do not record.

    Attributes:
        unknown: How many results lack it.
        declared, recorded: How many have each value, by its label.
    """

    unknown: int = 0
    declared: Counter[str] = field(default_factory=Counter)
    recorded: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True, slots=True)
class Effect:
    """What a declaration changes.

    Attributes:
        run_ids: The runs in which it fills something.
        before, after: The verdicts of the runs' results against the reference run's.
    """

    run_ids: list[str]
    results: int
    before: Counter[Verdict]
    after: Counter[Verdict]


def evals_of(run: Run, *, dataset: str | None = None, metric: str | None = None) -> list[Result]:
    """The results that a run shows, without its training logs, on one dataset or metric if it is given."""
    found = run.evals().values()
    return [
        result for result in found if dataset in (None, result.dataset) and metric in (None, result.metric)
    ]


def open_fields(results: Sequence[Result], *, beside: Sequence[Result] = ()) -> dict[str, OpenField]:
    """The fields that these results depend on and lack, or only declare.

    Args:
        beside: Others that they are compared with. A condition that nobody records is no doubt.
    """
    anywhere: dict[str, set[str]] = {}
    for result in (*results, *beside):
        anywhere.setdefault(result.metric, set()).update(settings_of(result))
    found: dict[str, OpenField] = {}
    for result in results:
        settings, recorded = settings_of(result), anywhere[result.metric]
        names = {*open_fields_of(result, result), *recorded.intersection(condition_fields(result))}
        for name in names | recorded.difference(FIELDS):
            setting, entry = settings.get(name), found.setdefault(name, OpenField())
            if setting is None or setting.doubt:
                entry.unknown += 1
            else:
                (entry.declared if setting.declared else entry.recorded)[setting.label] += 1
    for result in beside:
        for name in found.keys() & {*protocol_fields(result), *condition_fields(result)}:
            if (setting := settings_of(result).get(name)) and not setting.doubt:
                found[name].recorded[setting.label] += 0
    ordered = with_own_fields((*PROTOCOL_FIELDS, *CONDITION_FIELDS), found)
    return {name: found[name] for name in ordered if found[name].unknown or found[name].declared}


def effect(before: Sequence[Run], after: Sequence[Run], reference: str) -> Effect:
    """Compare the same runs without and with a declaration. One of them has the id `reference`."""
    run_ids, count = [], 0
    for old, new in zip(before, after, strict=True):
        unchanged = {(each.metric, frozenset(settings_of(each).items())) for each in evals_of(old)}
        filled = [
            each
            for each in evals_of(new)
            if (each.metric, frozenset(settings_of(each).items())) not in unchanged
        ]
        run_ids += [old.run_id] * bool(filled)
        count += len(filled)
    return Effect(run_ids, count, _verdicts(before, reference), _verdicts(after, reference))


def _verdicts(runs: Iterable[Run], reference: str) -> Counter[Verdict]:
    others = {run.run_id: evals_of(run) for run in runs}
    own = others.pop(reference)
    # A declaration may give a dataset its name, so a metric that is on one dataset alone needs none.
    by_metric = {
        result.metric: result for result in own if sum(each.metric == result.metric for each in own) == 1
    }
    by_key = {result.key: result for result in own}
    return Counter(
        apply_rule(rival, result, use_evidence=False).verdict
        for results in others.values()
        for result in results
        if (rival := by_key.get(result.key) or by_metric.get(result.metric))
    )
