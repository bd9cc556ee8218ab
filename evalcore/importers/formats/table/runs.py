"""Which of a table's results form one run."""

import json
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from evalcore.importers.files import ResultsFile
from evalcore.importers.formats.table.entries import Entry
from evalcore.protocol import digest
from evalcore.result import ResultKey, settings_of
from evalcore.run import Run

#: More than this many versions of one model's result on one date is a table of examples, not of results.
_MOST_VERSIONS = 1000


@dataclass
class _Draft:
    """A run in the making. `trait` tells it from the first run of the same name."""

    trait: str
    series: dict[ResultKey, dict[int | None, Entry]] = field(default_factory=dict)

    @property
    def entries(self) -> list[Entry]:
        return [entry for steps in self.series.values() for entry in steps.values()]

    def clash(self, entry: Entry) -> str:
        """What keeps an entry out of this run, if anything. Checkpoints may differ in their notes."""
        steps = self.series.get(entry.result.key)
        if not steps:
            return ""
        rival = steps.get(entry.result.step) or next(iter(steps.values()))
        before, now = settings_of(rival.result), settings_of(entry.result)
        changes = [
            str(now.get(name, f"no {name}")) for name in before | now if before.get(name) != now.get(name)
        ]
        if changes or entry.result.step not in steps:
            return ", ".join(changes)
        names = [
            name for name in rival.others | entry.others if rival.others.get(name) != entry.others.get(name)
        ]
        return ", ".join(f"{name}={entry.others.get(name, '')[:30]}" for name in names)


def gather_runs(entries: Iterable[Entry], file: ResultsFile) -> list[Run]:
    """A run for each model and seed, and another wherever a row measures the same thing again."""
    runs = []
    for own in _grouped(_distinct(entries), lambda entry: (entry.run, entry.model, entry.result.seed)):
        results = _grouped(own, lambda entry: (entry.result.key, entry.result.step))
        by_date = any(entry.date != same[0].date for same in results for entry in same)
        for together in _grouped(own, lambda entry: entry.date) if by_date else [own]:
            date = together[0].date
            drafts = _drafts(together, f"{date:%Y-%m-%d}" if by_date and date else "")
            runs += [_run(draft, file) for draft in drafts]
    return runs


def _grouped(entries: Iterable[Entry], key: Callable[[Entry], Hashable]) -> list[list[Entry]]:
    groups: dict[Hashable, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(key(entry), []).append(entry)
    return list(groups.values())


def _distinct(entries: Iterable[Entry]) -> Iterator[Entry]:
    """A result that is listed twice counts once, and must have one value."""

    def identity(entry: Entry) -> Hashable:
        result = entry.result
        facts = frozenset(settings_of(entry.result).items()), frozenset(entry.others.items())
        return entry.run, entry.model, entry.date, result.key, result.step, result.seed, facts

    for first, *repeats in _grouped(entries, identity):
        for entry in repeats:
            if entry.result.value != first.result.value:
                raise entry.table.error(
                    f"gives a second value of {entry.result.metric} for the model, dataset and settings "
                    f"of row {first.table.row_numbers[first.row]}. "
                    "Tell them apart with a column such as run, seed, step or date",
                    row=entry.row,
                    column=entry.column,
                )
        yield first


def _drafts(entries: list[Entry], trait: str) -> list[_Draft]:
    """Each row goes, whole, into the first run that has room for it."""
    drafts = [_Draft(trait)]
    for row in _grouped(entries, lambda entry: (entry.table.sheet, entry.row)):
        draft = next((draft for draft in drafts if not any(map(draft.clash, row))), None)
        if draft is None:
            if len(drafts) == _MOST_VERSIONS:
                cause = f"has more than the limit of {_MOST_VERSIONS:,} versions of one result"
                raise row[0].table.error(cause, row=row[0].row)
            draft = _Draft(", ".join(filter(None, [trait, max(map(drafts[0].clash, row))])))
            drafts.append(draft)
        for entry in row:
            draft.series.setdefault(entry.result.key, {})[entry.result.step] = entry
    return drafts


def _run(draft: _Draft, file: ResultsFile) -> Run:
    entries = draft.entries
    first = entries[0]
    seed = first.result.seed
    traits = ", ".join(filter(None, [draft.trait, "" if seed is None or first.run else f"seed {seed}"]))
    date = min((entry.date for entry in entries if entry.date), default=None)
    # From the results alone, so that neither the file's format nor rows added for other runs matter.
    identity = sorted(
        json.dumps(
            [
                e.run,
                e.model,
                seed,
                str(e.date),
                e.result.key,
                e.result.step,
                e.result.value,
                e.result.stderr,
                sorted(map(str, settings_of(e.result).values())),
            ]
        )
        for e in entries
    )
    shared = {
        name: value
        for name, value in first.others.items()
        if all(e.others.get(name) == value for e in entries)
    }
    return file.run(
        "a table",
        date=date,
        facts=shared,
        name=(first.run or first.model or file.name) + (f" ({traits})" if traits else ""),
        results=tuple(entry.result for entry in entries),
        model=first.model or None,
        origin=f"table:{digest(' '.join(identity))}",
    )
