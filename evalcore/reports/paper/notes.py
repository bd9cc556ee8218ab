"""A paper table's caveats: each said once, with its mark on as few places as will do."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from string import ascii_lowercase

from evalcore._util.text import listed
from evalcore.analysis.authored import AuthoredTable
from evalcore.analysis.best import Contest
from evalcore.comparison.caveats import errors_note
from evalcore.comparison.compare import Comparison
from evalcore.comparison.other_settings import also_changed_note
from evalcore.comparison.verdicts import Reason, Verdict, field_names
from evalcore.reports.paper.layout import APART, CITED, FAILED, GREY, UNVERIFIED, Citation, Note
from evalcore.reports.table.building import earlier_step
from evalcore.result import Result
from evalcore.run import Run

Place = tuple[int, int]

MAX_CLAUSES = 4
_SHORT_SETTING = re.compile(r"[^(#]{1,28}")
_COUNTED = re.compile(r"([0-9,]+)( .*)")
_BIBTEX_KEY = re.compile(r"@([A-Za-z0-9][A-Za-z0-9:._/+-]*)")


class Notes:
    """The notes, and the marks of each cell, run and result.

    Args:
        names: The runs'.
        contests: One for each result.
    """

    def __init__(self, table: AuthoredTable, names: Sequence[str], contests: Sequence[Contest]) -> None:
        self._table, self._names = table, names
        places = itertools.product(range(len(names)), range(len(contests)))
        self._places = [place for place in places if table.result(*place)]
        self.notes: list[Note] = []
        self.of_cells: dict[Place, list[str]] = defaultdict(list)
        self.of_runs: dict[int, list[str]] = defaultdict(list)
        self.of_results: dict[int, list[str]] = defaultdict(list)
        #: Why each marked value must not be read against the rest of its column.
        self.doubts: dict[Place, str] = {}
        self._add_citations()
        self._add_greys()
        self._add_doubts(contests)
        self._add_failures()
        letters = map(
            "".join, (it for size in (1, 2, 3, 4) for it in itertools.product(*[ascii_lowercase] * size))
        )
        for text, own in _with_counts_joined(self._caveats()).items():
            is_general = len(own) == len(self._places) - sum(mark == GREY for mark in self.doubts.values())
            self._add("" if is_general else next(letters), text, own)
        self.notes.sort(key=lambda note: bool(note.mark))

    def _add_citations(self) -> None:
        sources: dict[str, list[str]] = defaultdict(list)
        for place, (row, run) in enumerate(zip(self._table.spec.rows, self._table.runs, strict=True)):
            if source := (row.cited or run.cited).strip():
                sources[source].append(self._names[place])
                self.of_runs[place].append(CITED)
        parts: list[str | Citation] = []
        for source, names in sources.items():
            key = _BIBTEX_KEY.fullmatch(source)
            whose = f" ({listed(names, most=len(names))})" * (len(sources) > 1)
            parts += ["; " if parts else "Cited from ", Citation(key[1]) if key else source, whose]
        if parts:
            self.notes.append(Note(CITED, (*parts, ", and not measured here.")))

    def _add_greys(self) -> None:
        cells = {place: self._table.comparison(*place) for place in self._places}
        greys = {place: cell for place, cell in cells.items() if cell and cell.verdict.is_grey}
        if not greys:
            return
        has_baseline = {cell.baseline is not None for cell in greys.values()}
        rivals = [self._names[self._table.spec.baseline]] * (True in has_baseline)
        rival = ", or where it has no value with ".join(
            rivals + ["the other values"] * (False in has_baseline)
        )
        told = self._differences({place: (cell.verdict, cell.reasons) for place, cell in greys.items()})
        self.notes.append(Note(GREY, (f"Not comparable with {rival}: {told}.",)))
        for place in greys:
            self.of_cells[place].append(GREY)
            self.doubts[place] = GREY

    def _add_doubts(self, contests: Sequence[Contest]) -> None:
        found = {(row, column): it for column, own in enumerate(contests) for row, it in own.apart.items()}
        unknown = {place: it.reasons for place, (_, it) in found.items() if not it.verdict.is_grey}
        if unknown:
            fields = _fields(reason for reasons in unknown.values() for reason in reasons)
            text = f"Not known to be measured alike ({fields} not recorded), and so not ranked."
            self._add("" if len(unknown) == len(self._places) else UNVERIFIED, text, unknown)
        if apart := {place: it for place, it in found.items() if place not in unknown}:
            rivals = listed((self._names[rival] for rival, _ in apart.values()), most=3)
            told = self._differences({place: (it.verdict, it.reasons) for place, (_, it) in apart.items()})
            self._add(APART, f"Not ranked, as it is not comparable with {rivals}: {told}.", apart)
        self.doubts |= dict.fromkeys(unknown, UNVERIFIED) | dict.fromkeys(apart, APART)

    def _add_failures(self) -> None:
        runs = self._table.runs
        if failed := [place for place in self._places if runs[place[0]].has_failed]:
            self._add(FAILED, "The run failed, and is not ranked.", failed)
            self.doubts = dict.fromkeys(failed, FAILED) | self.doubts

    def _remarks(self, comparison: Comparison) -> list[str]:
        """What else changed, and which samples errored, is said even where the author wants few notes."""
        if self._table.spec.notes or not comparison.baseline:
            return comparison.notes
        always = (
            also_changed_note(comparison.also_changed),
            errors_note(comparison.baseline, comparison.candidate),
        )
        return [note for note in comparison.notes if note in always]

    def _differences(self, found: Mapping[Place, tuple[Verdict, Sequence[Reason]]]) -> str:
        """Who differs in what, in few words. The settings are given where they are short and few."""
        causes: dict[tuple[int, str], list[Reason]] = defaultdict(list)
        for (row, _), (verdict, reasons) in sorted(found.items()):
            own = [
                reason for reason in reasons if verdict is not Verdict.CONFOUNDED or reason.field != "model"
            ]
            causes[row, _fields(own)] += own
        clauses: dict[str, list[str]] = defaultdict(list)
        for (row, fields), reasons in causes.items():
            (value, baseline), *others = {(reason.value, reason.baseline) for reason in reasons}
            is_short = not others and all(_SHORT_SETTING.fullmatch(text or "") for text in (value, baseline))
            clauses[fields + f" ({value}, not {baseline})" * is_short].append(self._names[row])
        if len(clauses) > MAX_CLAUSES:
            return f"they differ in {_fields(itertools.chain(*causes.values()), word='or')}"
        return "; ".join(
            f"{listed(names)} differ{'s' * (len(names) == 1)} in {fields}"
            for fields, names in clauses.items()
        )

    def _caveats(self) -> dict[str, set[Place]]:
        """A grey value's one note is enough, as nothing is claimed of it."""
        found: dict[str, set[Place]] = defaultdict(set)
        runs, baseline = self._table.runs, self._table.spec.baseline
        for column, line in _lines([place for place in self._places if self.doubts.get(place) != GREY], 1):
            tests = {
                place: self._remarks(cell)
                for place in sorted(line)
                if (cell := self._table.comparison(*place))
            }
            for place in sorted(line):
                result = self._table.result(*place)
                assert result is not None
                for text in [*_own_caveats(runs[place[0]], result), *tests.get(place, ())]:
                    found[text].add(place)
            # What is said of each of its comparisons is said of the baseline's value too.
            for text in set.intersection(*map(set, tests.values())) if len(tests) > 1 else ():
                found[text] |= {(baseline, column)} & line
        return found

    def _add(self, mark: str, text: str, own: Collection[Place]) -> None:
        """The mark goes on a heading where it would stand on all of that heading's cells."""
        self.notes.append(Note(mark, (text,)))
        left = set(own) if mark else set()
        # A grey says all there is to say, so a heading's mark may pass over one.
        every = left | {place for place, doubt in self.doubts.items() if doubt == GREY and mark.isalpha()}
        for side, marks in ((1, self.of_results), (0, self.of_runs)):
            for index, line in _lines(self._places, side):
                if line <= every and len(line & left) > 1:
                    marks[index].append(mark)
                    left -= line
        for place in left:
            self.of_cells[place].append(mark)


def _own_caveats(run: Run, result: Result) -> Iterator[str]:
    yield from result.notes
    if step := earlier_step(result, run.last_step):
        yield f"Measured {step}, before the run's last."
    if run.status != "FINISHED" and not run.has_failed:
        yield "The run has not finished."
    if not result.details.get("merged"):
        yield from (f"{note[0].upper()}{note[1:]}." for note in run.notes if "rerun" not in note)


def _with_counts_joined(caveats: Mapping[str, set[Place]]) -> dict[str, set[Place]]:
    """Notes that differ only in the count with which they begin are one, with its range.

    >>> list(_with_counts_joined({"1,200 were cut.": {(0, 0)}, "7 were cut.": {(1, 0)}}))
    ['7 to 1,200 were cut.']
    """
    alike: dict[tuple[bool, str], dict[str, set[Place]]] = defaultdict(dict)
    for text, own in caveats.items():
        count, rest = found.groups() if (found := _COUNTED.fullmatch(text)) else ("", text)
        alike[bool(count), rest][count] = own
    joined = {}
    for (_, rest), places in alike.items():
        counts = sorted(places, key=lambda count: (len(count), count))
        joined[" to ".join(dict.fromkeys([counts[0], counts[-1]])) + rest] = set().union(*places.values())
    return joined


def _lines(places: Sequence[Place], side: int) -> Iterator[tuple[int, set[Place]]]:
    for index, line in itertools.groupby(sorted(places, key=lambda it: it[side]), lambda it: it[side]):
        yield index, set(line)


def _fields(reasons: Iterable[Reason], word: str = "and") -> str:
    return field_names(list(reasons)).replace(" and ", f" {word} ")
