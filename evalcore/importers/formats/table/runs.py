"""Which of a table's results form one run."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from evalcore.importers.files import ResultsFile
from evalcore.importers.formats.table.entries import Entry
from evalcore.protocol import Setting, digest
from evalcore.result import ResultKey
from evalcore.run import Run

#: More than this many versions of one model's result is a table of examples, not of results.
_MOST_VERSIONS = 1000


@dataclass
class _Draft:
    """A run in the making: for each series, its entries by step."""

    series: dict[ResultKey, dict[int | None, Entry]] = field(default_factory=dict)
    #: What tells it from the first run of the same name.
    trait: str = ""

    @property
    def entries(self) -> list[Entry]:
        return [entry for steps in self.series.values() for entry in steps.values()]


def gather_runs(entries: Iterable[Entry], file: ResultsFile) -> list[Run]:
    """A run for each model and seed, and another wherever a row measures the same thing in another way."""
    drafts: dict[tuple[str, str, int | None], list[_Draft]] = defaultdict(list)
    for entry in entries:
        _place(entry, drafts[entry.run, entry.model, entry.result.seed])
    return [_run(draft, file) for versions in drafts.values() for draft in versions]


def _place(entry: Entry, drafts: list[_Draft]) -> None:
    result, trait = entry.result, ""
    for draft in drafts:
        steps = draft.series.setdefault(result.key, {})
        rival = steps.get(result.step) or next(iter(steps.values()), None)
        changes = [] if rival is None else _changes(rival, entry)
        if not changes and result.step not in steps:
            steps[result.step] = entry
            return
        if not changes and rival:
            if rival.result.value != result.value:
                raise entry.table.error(
                    f"gives a second value of {result.metric} for the model, dataset and settings of row "
                    f"{rival.table.row_numbers[rival.row]}. "
                    "Tell them apart with a column such as run, seed, step or date",
                    row=entry.row,
                    column=entry.column,
                )
            return
        trait = trait or ", ".join(changes)
    if len(drafts) >= _MOST_VERSIONS:
        raise entry.table.error(
            f"has more than the limit of {_MOST_VERSIONS:,} versions of one result", row=entry.row
        )
    drafts.append(_Draft({result.key: {result.step: entry}}, trait))


def _changes(earlier: Entry, entry: Entry) -> list[str]:
    """How a row differs from an earlier one of its series. Checkpoints may differ in date and notes."""
    before, now = _settings(earlier), _settings(entry)
    changes = [
        str(now.get(name, f"no {name}")) for name in {**before, **now} if before.get(name) != now.get(name)
    ]
    if changes or earlier.result.step != entry.result.step:
        return changes
    if earlier.date != entry.date:
        return [f"{entry.date:%Y-%m-%d}" if entry.date else "undated"]
    names = {**earlier.others, **entry.others}
    return [
        f"{name}={entry.others.get(name, '')[:30]}"
        for name in names
        if earlier.others.get(name) != entry.others.get(name)
    ]


def _settings(entry: Entry) -> dict[str, Setting]:
    return {**entry.result.protocol, **entry.result.conditions}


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
                sorted(map(str, _settings(e).values())),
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
