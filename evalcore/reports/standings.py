"""What is said of margins and of the data that would settle them, by the review and the gate alike."""

import math

from evalcore._util.text import counted
from evalcore.analysis.criteria import Amount
from evalcore.analysis.standing import Assessment, Check, Need, Standing
from evalcore.reports.numbers import format_size
from evalcore.reports.records import Record
from evalcore.result import Result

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


def largest_loss(check: Check) -> str:
    """The largest that its interval leaves possible."""
    return format_size(max(check.losses[2], 0.0), check.baseline)


def relative_loss(check: Check) -> float:
    """The same as a share of the baseline, by which the losses of different metrics are put in order."""
    return check.losses[2] / abs(check.baseline.value) if check.baseline.value else math.inf


def format_need(need: Need) -> str:
    """Such as "about 1,200 examples"."""
    amount = f"more {need.unit}s" if need.amount is None else f"about {counted(need.amount, need.unit)}"
    return f"{amount} a side" if need.unit == "seed" and need.amount else amount


def margin_record(check: Check) -> Record | None:
    """A margin in the metric's own units, whether it holds, and what would settle it if that is open."""
    if check.margin is None:
        return None
    need = check.need(of_margin=True) if check.margin_state == "open" else None
    return {
        "allowed": check.margin.allowed(check.baseline),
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
