"""What is said of a sweep: its best setting, and how sure that is."""

from collections import Counter
from typing import NamedTuple

from evalcore._util.text import counted, truncate
from evalcore.analysis.sweeps import Axis, Sweep, Trial, Value, matched_wins
from evalcore.comparison.verdicts import Verdict, field_names
from evalcore.reports.numbers import format_interval, format_value
from evalcore.result import Direction, is_folded, replicate_values

MAX_PARAMS_NAMED = 4
MAX_VALUE_LENGTH = 28


class Answer(NamedTuple):
    headline: str
    sentences: list[str]


def value_text(value: Value) -> str:
    """A param's value, as people write it.

    >>> value_text(3e-05), value_text(0.0031622776), value_text(131072.0)
    ('3e-05', '0.003162', '131072')
    """
    if isinstance(value, str):
        return truncate(value, MAX_VALUE_LENGTH)
    return f"{value:.0f}" if value.is_integer() else f"{value:.4g}"


def setting_text(trial: Trial, found: Sweep) -> str:
    """A trial by its most influential params, or else by its name."""
    names = [axis.name for axis in found.axes if axis.name in trial.settings]
    if trial.is_contender:  # What varies only among the rest does not tell it from its rivals.
        names = [axis.name for axis in found.axes if axis.name in names and len(axis.levels) > 1] or names
    named = [f"{name}={value_text(trial.settings[name])}" for name in names[:MAX_PARAMS_NAMED]]
    return ", ".join(named + ["…"] * (len(names) > len(named))) or trial.run.label


def answer(found: Sweep) -> Answer:
    """The best setting. A claim is made only where a test allows for all that were tried."""
    if not found.ranked:
        return Answer("No setting has a finite value from a run that did not fail.", [])
    best, *rest = found.ranked
    name, figure = (
        setting_text(best, found),
        f"{format_value(best.result)} {format_interval(best.result)}".strip(),
    )
    if found.direction is Direction.NONE:
        advice = "Give it a direction in evalcore.toml to have the best named."
        return Answer("This metric does not say which way is better.", [advice, *_left_out(found)])
    if not rest:
        return Answer(f"Only {name} has a value to go by: {figure}.", _left_out(found))
    tied = [trial for trial in rest if trial.rank == 1]
    if best.rank is None:
        headline, sentences = (
            f"{name} has the best value: {figure}.",
            [_why_no_claim(found), _seeds(best, rest[0], found)],
        )
    elif tied:
        headline = (
            f"{name} has the best value, {figure}, and is tied with {counted(len(tied), 'other setting')}."
        )
        nearest = f"the nearest is ({setting_text(tied[0], found)}) at {format_value(tied[0].result)}"
        sentences = [f"Allowing for how many were tried, no test tells them apart: {nearest}.", _scope(best)]
        if found.alone:
            sentences.insert(
                1,
                f"One by one it is ahead of {found.alone} of them, which more seeds or examples may confirm.",
            )
    else:
        tested = sum(trial.rank is not None for trial in rest)
        headline = f"{name} is the best: {figure}."
        sentences = [
            f"It is shown to be ahead of {counted(tested, 'other setting')}, allowing for their number.",
            _scope(best),
        ]
    sentences += (f"Its {note}." for note in best.run.notes if note.startswith("seed"))
    if len(rest) > 3:
        sentences.append(f"As the best of {len(found.ranked):,}, its own value is likely a little too good.")
    return Answer(headline, [*filter(None, sentences), *_left_out(found)])


def about_param(found: Sweep, axis: Axis) -> str:
    """How the best trial's value of one param fares elsewhere. It describes, and claims nothing."""
    if found.direction is Direction.NONE or not found.ranked or axis.name not in found.ranked[0].settings:
        return ""
    value = found.ranked[0].settings[axis.name]
    named, sentences = f"{axis.name}={value_text(value)}", []
    wins, contests = matched_wins(found, axis, value)
    if contests > 1:
        sentences.append(
            f"With the other params held equal, {named} has the best value in {wins} of {contests} cases."
        )
    if axis.is_numeric and len(axis.levels) > 2 and value in (axis.values[0], axis.values[-1]):
        end = "lowest" if value == axis.values[0] else "highest"
        sentences.append(f"{named} is the {end} that was tried, so a better one may lie beyond it.")
    return " ".join(sentences)


def _why_no_claim(found: Sweep) -> str:
    group = found.groups[0]
    if group.verdict is Verdict.UNVERIFIED:
        return f"No claim is made, as these runs do not record their {field_names(group.reasons)}."
    return "No claim is made, as it has no error to test it by."


def _seeds(best: Trial, second: Trial, found: Sweep) -> str:
    if not (is_folded(best.result) and is_folded(second.result)):
        return "Without several seeds of each setting, its lead cannot be told from luck."
    sign = 1 if found.direction is Direction.HIGHER else -1
    own, next_best = ([sign * value for value in replicate_values(trial.result)] for trial in (best, second))
    relation = "are all ahead of" if min(own) > max(next_best) else "overlap with"
    return f"Its {len(own)} seeds {relation} those of the next, ({setting_text(second, found)})."


def _scope(best: Trial) -> str:
    return (
        ""
        if is_folded(best.result)
        else "It has one seed, so this is about the checkpoint and not the recipe."
    )


def _left_out(found: Sweep) -> list[str]:
    failed = sum(not trial.is_sound and not trial.is_apart for trial in found.trials)
    apart = sum(trial.is_apart for trial in found.trials)
    # What none of them records sets none apart.
    reasons = [each for group in found.groups[1:] for each in group.reasons]
    telling = [each for each in reasons if each.baseline != each.value] or reasons
    why = field_names(list({reason.field: reason for reason in telling}.values()))
    states = Counter(trial.unfinished for trial in found.trials if trial.unfinished)
    return [
        *(
            f"Left out, as {'still ' * (state == 'running')}{state}: {counted(count, 'setting')}."
            for state, count in states.items()
        ),
        *[f"Left out, as another run went further: {counted(found.superseded, 'run')}."]
        * bool(found.superseded),
        *[f"{counted(failed, 'setting')} failed or diverged."] * bool(failed),
        *[f"Grey, and left out for the {why}: {counted(apart, 'setting')}."] * bool(apart),
    ]
