"""A review's answer: one sentence, and for each candidate where it stands, why, and what would settle it."""

from collections import Counter
from collections.abc import Iterable, Sequence

from evalcore._util.text import counted, listed, truncate
from evalcore.analysis.criteria import Requirement
from evalcore.analysis.merging import LEFT_OUT
from evalcore.analysis.params import is_other_seed, seed_of
from evalcore.analysis.review import Review
from evalcore.analysis.standing import Assessment, Check, MarginState, Need, Standing
from evalcore.comparison.caveats import errors_note
from evalcore.comparison.compare import Comparison
from evalcore.comparison.other_settings import also_changed_note
from evalcore.comparison.verdicts import Outcome, Verdict
from evalcore.reports.numbers import format_delta, format_size
from evalcore.reports.remedies import no_server_gives, settling_command
from evalcore.reports.review.report import SHOULD_IMPROVE, Criterion, Score, Scorecard, ScoredResult
from evalcore.reports.standings import (
    EVERY_SEED_IS_WORSE,
    candidate_record,
    doubt_remedy,
    earlier_step,
    format_doubt,
    format_margin,
    format_need,
    largest_loss,
    margin_fault,
    margin_record,
    relative_loss,
)
from evalcore.reports.wording import also_changed, cause, explain, subject
from evalcore.result import Result, ResultKey, is_folded, replicate_values
from evalcore.run import Run

MAX_COLUMNS = 5
MAX_NAME_LENGTH = 60
MAX_ERROR_NOTES = 2
_MARGINS = {MarginState.HOLDS: "within {}", MarginState.FAILS: "beyond {}", MarginState.OPEN: "may exceed {}"}


class ScorecardWriter:
    """Puts one review's standings into words."""

    def __init__(self, review: Review) -> None:
        assert review.table is not None
        self._review, self._table = review, review.table
        self._has_one_dataset = len({column.key.dataset for column in review.table.columns}) == 1

    def scorecard(self) -> Scorecard:
        required = self._review.required
        return Scorecard(
            criteria=[Criterion(key, each.is_goal, _role(each)) for key, each in required.items()],
            columns=self._columns(),
            scores=list(map(self._score, self._review.candidates)),
            baseline_runs=self._table.baseline.run_ids,
        )

    def sentence(self, noun: str) -> str:
        """Who is ahead, at what cost, and what would settle the rest. `noun` is "week" or "period"."""
        found, baseline = self._review.candidates, _quoted(self._table.baseline.label)
        if not found:
            return f"{baseline} is the baseline, and this {noun} has no other candidate to set beside it."
        first, name = found[0], _quoted(found[0].run.label)
        others = list(filter(None, [also_changed(first.row.cells.values())]))
        if first.standing is Standing.AHEAD:
            told = [f"{name} is ahead of the baseline {baseline} on {self._gains(first)}{self._cost(first)}"]
            told += others
            if first.needs_confirmation:
                told.append(f"with {len(found):,} candidates tried that could be luck, so confirm it first")
            told += self._other_leaders()
            rest = [each for each in found if each.standing is not Standing.AHEAD]
        else:
            told, rest = [f"No candidate is ahead of the baseline {baseline}"], list(found)
            if first.gains or len(found) == 1:
                reason, remedy = self._reason(rest.pop(0)), self._next(first)
                told[0] += f": {name} {reason}"
                told += others
                told += [remedy[0].lower() + remedy[1:].removesuffix(".")] if _is_brief(remedy) else []
        return "; ".join([*told, *filter(None, [_the_rest(rest, are_all=len(rest) == len(found))])]) + "."

    def _columns(self) -> list[ResultKey]:
        """Those that decide the most standings, in the order of the criteria."""
        keys = list(self._review.required) or [column.key for column in self._table.columns]
        deciding = Counter(
            check.key
            for each in self._review.candidates[:10]
            for check in (*each.gains[:1], *each.losses[:2], *each.open_margins[:1])
        )
        chosen = set(sorted(keys, key=lambda key: -deciding[key])[:MAX_COLUMNS])
        return [key for key in keys if key in chosen]

    def _score(self, found: Assessment) -> Score:
        reason = self._reason(found)
        return Score(
            **candidate_record(found),
            reason=" ".join([f"It {reason}.", *_qualifications(found)]),
            next_step=self._next(found),
            command=settling_command(self._table.baseline, found),
            results=[_scored(check, found.run) for check in found.checks],
        )

    def _name(self, result: Result) -> str:
        return subject(result).removesuffix(f" on {result.dataset}" * self._has_one_dataset)

    def _names(self, checks: Iterable[Check]) -> str:
        return listed((self._name(check.baseline) for check in checks), most=2)

    def _cell_names(self, cells: Iterable[Comparison]) -> str:
        return listed((self._name(cell.candidate) for cell in cells), most=2)

    def _changes(self, checks: Iterable[Check]) -> str:
        return self._moves(check.comparison for check in checks if check.comparison)

    def _moves(self, found: Iterable[Comparison]) -> str:
        return listed((f"{self._name(each.candidate)} ({format_delta(each)})" for each in found), most=2)

    def _gains(self, found: Assessment) -> str:
        gains = found.gains or [check for check in found.checks if check.is_gain]
        # Only the first of many is named, so it must not be one that another dwarfs.
        sizes = [abs(check.loss.estimate / (check.baseline.value or 1)) for check in gains]
        if len(gains) > 2 and max(sizes) > 2 * sizes[0]:
            gains.insert(0, gains.pop(sizes.index(max(sizes))))
        return self._changes(gains)

    def _cost(self, found: Assessment) -> str:
        """What a lead costs, or may cost, as the end of a sentence."""
        accepted = [check for check in found.checks if check.is_loss]
        unguarded = [check for check in found.checks if check.margin is None and check.loss.largest > 0]
        parts = []
        if accepted:
            parts.append(f"at a cost in {self._changes(accepted)} that is within its margin")
        if others := found.other_losses:
            parts.append(f"though it is worse on {self._cell_names(others)}, which the criteria leave out")
        if moves := found.undirected_moves:
            parts.append(f"with a change in {self._moves(moves)} that has no direction")
        if leaning := [check for check in unguarded if check.leaning is Outcome.WORSE]:
            parts.append(f"but it looks worse on {self._changes(leaning)}, which is not settled")
        elif unguarded:
            worst = max(unguarded, key=relative_loss)
            doubt = f"up to {largest_loss(worst)} in {self._name(worst.baseline)} is not ruled out"
            parts.append(f"and a loss of {doubt}" if parts else f"with no loss found, though one of {doubt}")
        elif not parts:
            has_margins = any(check.margin for check in found.checks)
            sound = "and is worse on nothing" + " that is required" * bool(found.uncompared)
            parts.append("and every margin is shown to hold" if has_margins else sound)
        if apart := found.uncompared:
            parts.append(f"while {self._cell_names(apart)} could not be compared")
        left_out = [f"but {note}" for note in found.run.notes if LEFT_OUT in note]
        parts += left_out[:1] or self._fewer_seeds(found) or self._other_seeds(found)
        return "".join(f", {part}" for part in parts)

    def _fewer_seeds(self, found: Assessment) -> list[str]:
        counts = {
            check.key: len(replicate_values(cell.candidate))
            for check in found.checks
            if (cell := check.comparison)
        }
        most = max(counts.values())
        fewer = [check for check in found.checks if counts.get(check.key, most) < most]
        return [f"but not all its {most} seeds were measured on {self._names(fewer)}"] * bool(fewer)

    def _other_seeds(self, found: Assessment) -> list[str]:
        """Early stopping ends each seed at a step of its own, which makes it a candidate of its own."""
        others = [
            each.run
            for each in self._review.candidates
            if each.standing is not Standing.AHEAD and is_other_seed(each.run, found.run)
        ]
        return (
            [f"but it is one seed, and {_quoted(others[0].label)}, another, is not ahead"] if others else []
        )

    def _other_leaders(self) -> list[str]:
        others = [each for each in self._review.candidates[1:] if each.standing is Standing.AHEAD]
        if not others:
            return []
        name, more = _quoted(others[0].run.label), len(others) - 1
        also = f"is ahead too (with {more:,} more)" if more else "is ahead too"
        verbs = {
            Standing.AHEAD: "also beats",
            Standing.TRADE_OFF: "is a trade-off against",
            Standing.BEHIND: "is behind",
        }
        verb = verbs.get(self._review.against_runner_up or Standing.INCONCLUSIVE, "is not shown to beat")
        return [f"it {verb} {name}, which {also}"]

    def _reason(self, found: Assessment) -> str:
        """Why it stands where it does, as what follows its name."""
        standing = found.standing
        gain = f"is better on {self._gains(found)}" if any(each.is_gain for each in found.checks) else ""
        if standing is Standing.AHEAD:
            return f"is better on {self._gains(found)}{self._cost(found)}"
        if standing is Standing.NOT_COMPARABLE:
            cells = [cell for cell in found.row.cells.values() if cell.baseline]
            why = f"cannot be compared ({_causes(cells)})" if cells else "has none of the baseline's results"
            return why + self._bridged(cells)
        if found.losses:
            in_every_seed = all(check.is_loss_of_checkpoints for check in found.losses)
            scope = " in every seed" if seed_of(found.run) is None else " than each of the baseline's seeds"
            flaw = f"is worse on {self._changes(found.losses)}{scope * in_every_seed}"
        elif standing is Standing.INCOMPLETE:
            flaw = self._lack(found)
        elif gain and found.gains:
            worst = max(found.open_margins, key=relative_loss)
            assert worst.margin is not None
            flaw = (
                f"may lose up to {largest_loss(worst)} in {self._name(worst.baseline)}, where "
                f"{format_margin(worst.margin, worst.baseline)} is allowed"
            )
        else:
            flaw = self._leanings(found) or "shows no gain" + " in what should improve" * bool(gain)
        return f"{gain}, but {flaw}" if gain else flaw

    def _leanings(self, found: Assessment) -> str:
        ways = [(check.leaning, check) for check in found.checks]
        parts = [
            f"{outcome} on {self._changes(checks)}"
            for outcome in (Outcome.BETTER, Outcome.WORSE)
            if (checks := [check for way, check in ways if way is outcome])
        ]
        return f"looks {', and '.join(parts)}, which may be chance" * bool(parts)

    def _bridged(self, cells: Sequence[Comparison]) -> str:
        bridges = [cell.bridge for cell in cells if cell.bridge and cell.bridge.outcome]
        outcomes = {bridge.outcome for bridge in bridges} - {Outcome.INCONCLUSIVE}
        if len(outcomes) != 1:
            return ""
        bridge = next(each for each in bridges if each.outcome in outcomes)
        return f", though by a bridge it is {bridge.outcome} on {self._name(bridge.candidate)}"

    def _lack(self, found: Assessment) -> str:
        run, lacking = found.run, found.lacking
        if found.is_unsound:
            return (
                "is from a run that did not finish"
                if run.has_failed
                else "has a loss that is not finite"
                if run.has_diverged
                else "has a record that cannot be read"
            )
        missing = [check for check in lacking if check.comparison is None]
        apart = {
            check.key: cell
            for check in lacking
            if (cell := check.comparison) and cell.verdict is not Verdict.COMPARABLE
        }
        untested = [each for each in lacking if each.comparison and each.key not in apart and not each.doubt]
        doubted = [(check, check.doubt) for check in lacking if check.doubt]
        grey = [check for check in lacking if check.key in apart]
        parts = [
            f"lacks {self._names(missing)}" * bool(missing),
            f"cannot be compared on {self._names(grey)} ({_causes(apart.values())})" * bool(grey),
            f"cannot be tested on {self._names(untested)}" * bool(untested),
            *(
                f"cannot be judged on {self._name(check.baseline)}, as that {format_doubt(doubt)}"
                for check, doubt in doubted[:1]
            ),
        ]
        told = listed(filter(None, parts)) or "cannot be judged under these criteria"
        return told + self._bridged(list(apart.values()))

    def _next(self, found: Assessment) -> str:
        """What would settle it. Empty if it is settled."""
        standing = found.standing
        if standing is Standing.AHEAD:
            seeds = " and seeds" * any(
                is_folded(check.comparison.candidate) for check in found.gains if check.comparison
            )
            return f"Confirm it on fresh examples{seeds}." * found.needs_confirmation
        if standing is Standing.BEHIND or any(
            each.margin_state is MarginState.FAILS for each in found.losses
        ):
            return ""
        if standing is Standing.TRADE_OFF and not all(each.margin for each in found.losses):
            return "Decide what loss the gain is worth, and set it as a margin."
        if standing in (Standing.TRADE_OFF, Standing.INCONCLUSIVE):
            return self._more_data(found)
        if found.is_unsound:
            return "Run it again."
        missing = [check for check in found.lacking if check.comparison is None]
        present = [check for check in found.lacking if check.comparison]
        own = found.run.evals().values()
        if missing and all(any(no_server_gives(each, check.baseline) for each in own) for check in missing):
            return "Name what should improve in the criteria, as a served model cannot give what it lacks."
        # More evals of a setup that cannot be compared would only add to the greys.
        if missing and not (present and standing is Standing.NOT_COMPARABLE):
            return f"{'Wait for' if found.run.status == 'RUNNING' else 'Measure'} {self._names(missing)}."
        remedies = [*map(self._remedy, present), *self._review.unmet]
        return next(filter(None, remedies), "Name what should improve in the criteria.")

    def _remedy(self, check: Check) -> str:
        found = check.comparison
        assert found is not None
        if check.doubt:
            return doubt_remedy(check.doubt, self._name(check.baseline))
        if found.verdict is Verdict.INCOMPARABLE and any(each.field == "tokenizer" for each in found.reasons):
            return "To judge across tokenizers, log bits per byte for both, and put it in the criteria."
        if found.verdict is not Verdict.COMPARABLE:
            return explain(found).remedy
        if check.lost_evidence:
            return "Restore its stored examples."
        return (found.difference and found.difference.caveat) or "Log it with its examples, or its error."

    def _more_data(self, found: Assessment) -> str:
        if fault := next(filter(None, map(margin_fault, found.open_margins)), ""):
            return fault
        if found.gains or found.losses:  # Every margin has to be settled, where one gain would do.
            needs, choose = [(each.need(of_margin=True), each) for each in found.open_margins], max
        else:
            needs, choose = [(each.need(of_margin=False), each) for each in found.checks if each.is_goal], min
        if not (known := [(need, check) for need, check in needs if need]):
            return "Only other examples could tell it from the baseline." * (not found.gains + found.losses)
        need, check = choose(known, key=lambda pair: _effort(*pair))
        return f"{format_need(need).capitalize()} would settle {self._name(check.baseline)}."


def _qualifications(found: Assessment) -> list[str]:
    """What else changed, and the samples that errored, in the results that its standing rests on."""
    cells = [check.comparison for check in found.checks if check.comparison]
    shown = [cell for cell in cells if cell.delta is not None or cell.bridge]
    changes = dict.fromkeys(reason for cell in shown for reason in cell.also_changed)
    errors = dict.fromkeys(errors_note(cell.baseline, cell.candidate) for cell in cells if cell.baseline)
    return list(
        filter(None, [also_changed_note(list(changes)), *list(filter(None, errors))[:MAX_ERROR_NOTES]])
    )


def _effort(need: Need, check: Check) -> tuple[bool, float]:
    return need.amount is None, (need.amount or 0) / (check.baseline.n or 1 if need.unit == "example" else 1)


def _causes(cells: Iterable[Comparison]) -> str:
    return listed(filter(None, map(cause, cells)), most=2)


def _is_brief(remedy: str) -> bool:
    return 0 < len(remedy) <= 100 and ". " not in remedy


def _quoted(name: str) -> str:
    return f"“{truncate(name, MAX_NAME_LENGTH)}”"


def _kind(found: Assessment) -> tuple[str, str]:
    """What is said of one such candidate, and of several."""
    if found.standing is Standing.INCONCLUSIVE:
        return "needs more data to settle", "need more data to settle"
    if found.standing is Standing.INCOMPLETE:
        cells = [None if check.doubt else check.comparison for check in found.lacking]
        if cells and all(cell and cell.verdict is Verdict.COMPARABLE for cell in cells):
            return "cannot be tested as logged", "cannot be tested as logged"
        if found.is_blocked and not cells:
            return "waits on the baseline's results", "wait on the baseline's results"
        return "needs an eval added or repeated", "need an eval added or repeated"
    if found.standing is Standing.NOT_COMPARABLE:
        if any(cell.verdict is Verdict.UNVERIFIED for cell in found.row.cells.values()):
            return "needs its protocol declared", "need their protocol declared"
        return "needs measuring as the baseline was", "need measuring as the baseline was"
    if found.standing is Standing.BEHIND:
        return "is behind", "are behind"
    return "is a trade-off", "are trade-offs"


def _the_rest(rest: Sequence[Assessment], *, are_all: bool) -> str:
    counts = Counter(map(_kind, rest))
    told = listed(f"{count:,} {words[count > 1]}" for words, count in counts.items())
    if len(rest) == 1:
        return f"{_quoted(rest[0].run.label)} {next(iter(counts))[0]}"
    if len(counts) == 1 and len(rest) == 2 and are_all:
        return f"both {next(iter(counts))[1]}"
    if len(counts) == 1:
        return f"{'all' if are_all else 'the other'} {told}"
    return told and f"of the {counted(len(rest), 'candidate') if are_all else f'other {len(rest):,}'}, {told}"


def _role(required: Requirement) -> str:
    loss = f"may lose {format_margin(required.margin, required.baseline)}" if required.margin else ""
    return ", ".join(filter(None, [SHOULD_IMPROVE if required.is_goal else "guardrail", loss]))


def _scored(check: Check, candidate: Run) -> ScoredResult:
    remark = ""
    if check.margin and check.margin_state and check.is_tested and not check.is_gain:
        remark = _MARGINS[check.margin_state].format(format_margin(check.margin, check.baseline))
    if check.loss_of_every_seed and check.is_loss_of_checkpoints:
        remark = f"every seed is worse by {format_size(check.loss_of_every_seed, check.baseline)} or more"
    remark = ", ".join(filter(None, [remark, earlier_step(check, candidate)]))
    if check.doubt:
        remark = f"not judged: it {format_doubt(check.doubt)}"
    return ScoredResult(
        key=check.key,
        is_worse=check.is_worse,
        is_judged=check.doubt is None,
        remark=remark,
        explanation=EVERY_SEED_IS_WORSE * check.is_loss_of_checkpoints,
        margin=margin_record(check),
    )
