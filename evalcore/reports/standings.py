"""What is said of margins and of the data that would settle them, by the review and the gate alike."""

import math

from evalcore._util.text import counted
from evalcore.analysis.attribution import Doubt
from evalcore.analysis.criteria import Amount
from evalcore.analysis.standing import Assessment, Check, MarginState, Need, Standing
from evalcore.reports.numbers import format_size
from evalcore.reports.records import Record
from evalcore.result import Result
from evalcore.run import Run

EVERY_SEED_IS_WORSE = (
    "Each of its seeds is worse than each of the baseline's, by more than the examples' error. "
    "That is about these checkpoints: the seeds are too few for a claim about the recipe."
)


def standing_name(standing: Standing) -> str:
    return "trade-off" if standing is Standing.TRADE_OFF else standing.replace("_", " ")


def format_amount(amount: Amount, baseline: Result) -> str:
    """A tolerance or a margin, in the units in which this result is shown."""
    if amount.unit == "%":
        return str(amount)
    allowed = amount.allowed(baseline)
    return f"{100 * allowed:g} pp" if allowed and baseline.definition.share else f"{allowed:g}"


def format_margin(margin: Amount, baseline: Result) -> str:
    """One that has two readings is left as it was written."""
    return str(margin) if len(set(margin.readings(baseline))) > 1 else format_amount(margin, baseline)


def largest_loss(check: Check) -> str:
    """The largest that its interval leaves possible."""
    return format_size(max(check.loss.largest, 0.0), check.baseline)


def relative_loss(check: Check) -> float:
    """The same as a share of the baseline, by which the losses of different metrics are put in order."""
    return check.loss.largest / abs(check.baseline.value) if check.baseline.value else math.inf


def format_need(need: Need) -> str:
    """Such as "about 1,200 examples"."""
    amount = f"more {need.unit}s" if need.amount is None else f"about {counted(need.amount, need.unit)}"
    return f"{amount} a side" if need.unit == "seed" and need.amount else amount


def format_doubt(doubt: Doubt) -> str:
    """What follows a result's name, such as "is from step 100"."""
    if doubt.kind == "step":
        return f"is from step {doubt.result.step:,}{' for the baseline' * doubt.of_baseline}"
    return {
        "weights": "is of other weights than a later result of its run",
        "superseded": "was measured again later, with no step",
        "failed": f"is from the run “{doubt.run.label}”, which did not finish",
        "contradicted": f"is from the run “{doubt.run.label}”, and a later run of this name scores otherwise",
    }[doubt.kind]


def doubt_remedy(doubt: Doubt, name: str) -> str:
    """What to do about the result that has this name."""
    if doubt.kind != "step":
        return f"Measure {name} again{', and log it with its step' * (doubt.kind == 'superseded')}."
    whose = " for the baseline" * doubt.of_baseline
    return (
        f"Measure {name}{whose} at step {doubt.run.last_step:,}, or name its checkpoint @{doubt.result.step}."
    )


def earlier_step(check: Check, candidate: Run) -> str:
    """Such as "from step 900", for a result that counts although it is not of the last."""
    step = check.comparison.candidate.step if check.comparison else None
    return f"from step {step:,}" if step is not None and step < (candidate.last_step or 0) else ""


def margin_fault(check: Check) -> str:
    """How to mend a margin that more data would not settle as it is written."""
    margin, baseline, name = check.margin, check.baseline, check.baseline.definition.label
    if margin is None or not margin.number:
        return ""
    if len(set(margin.readings(baseline))) > 1:
        meant = f"{margin.number:g}{'pp' * baseline.definition.share}"
        return f"A margin of {margin} in {name} is ambiguous, so write {meant} or {margin.number:g}%."
    if not margin.allowed(baseline):
        return f"{margin} of a baseline of 0 allows nothing, so give {name} an absolute margin."
    return ""


def margin_record(check: Check) -> Record | None:
    """A margin in the metric's own units, whether it holds, and what would settle it if that is open."""
    if check.margin is None:
        return None
    is_open = check.margin_state is MarginState.OPEN and not margin_fault(check)
    need = check.need(of_margin=True) if is_open else None
    return {
        "allowed": check.margin.readings(check.baseline)[0].allowed(check.baseline),
        "state": check.margin_state,
        "needs": need._asdict() if need else None,
    }


def candidate_record(found: Assessment) -> Record:
    run = found.run
    return {
        "name": run.label,
        "model": run.model,
        "step": run.last_step,
        "runs": run.run_ids,
        "standing": found.standing,
        "needs_confirmation": found.needs_confirmation,
        "family_size": found.family_size,
    }
