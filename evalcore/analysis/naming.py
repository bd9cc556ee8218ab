"""What a candidate is called."""

import os.path
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from evalcore._util.text import truncate
from evalcore.analysis.identity import OF_A_CHECKPOINT, Job, mark_checkpoints
from evalcore.analysis.params import eval_params, rerun_params
from evalcore.run import Run

MAX_PARAMS_IN_NAME = 3
MAX_VALUE_LENGTH = 32
_LONG_DECIMAL = re.compile(r"-?[0-9]{1,4}\.[0-9]{9,}(e-?[0-9]{1,2})?")
NAMED_BY_MLFLOW = re.compile(r"[a-z]+-[a-z]+-[0-9]{1,3}")


def named_together(candidates: Sequence[Run]) -> list[Run]:
    """Candidates that were found one by one, with the names that they need beside each other."""
    places: dict[str | None, list[int]] = defaultdict(list)
    for place, run in enumerate(candidates):
        places[run.model].append(place)
    found = list(candidates)
    for model, own in places.items():
        runs = [candidates[place] for place in own]
        was_named_apart = model is None or any(run.members for run in runs)
        if len(runs) > 1 and (was_named_apart or len({run.label for run in runs}) < len(runs)):
            rows = [[Job.of(member, 0) for member in run.members or (run,)] for run in runs]
            rows = [sorted(row, key=lambda job: job.run.has_failed) for row in rows]
            mark_checkpoints([job for row in rows for job in row])
            for place, run in zip(own, named(rows, runs), strict=True):
                found[place] = run
    return found


def named(rows: Sequence[Sequence[Job]], merged: Sequence[Run]) -> list[Run]:
    """One model's candidates, each made of one row of jobs, named by what tells it from the others."""
    labels = [{name: text for job in reversed(row) for name, text in job.labels.items()} for row in rows]
    traits = [{name: value for job in reversed(row) for name, value in job.traits.items()} for row in rows]
    own = {name for each in traits for name in each}
    for row, label, each in zip(rows, labels, traits, strict=True) if len(rows) > 1 else ():
        further = _shared([eval_params(job.run) | rerun_params(job.run) for job in row])
        label |= {name: text for name, text in further.items() if name not in own}
        each |= {name: text for name, text in further.items() if name not in own}
    values: dict[str, set[Hashable]] = defaultdict(set)
    for each in traits:
        for name, value in each.items():
            values[name].add(value)
    telling = _telling([name for name in values if len(values[name]) > 1 and name != "@step"], own, traits)
    for name in telling:
        texts = {label[name] for label in labels if name in label}
        if len(set(map(_rounded, texts))) == len(texts):
            labels = [label | {name: _rounded(label[name])} if name in label else label for label in labels]
    names = Counter(row[0].run.label for row in rows)
    stems = Counter(map(_stem, rows))
    candidates = []
    for row, candidate, label in zip(rows, merged, labels, strict=True):
        lead = row[0].run
        differs = " ".join(_shown(name, label[name]) for name in telling if name in label)
        several_steps = len(values["@step"]) > 1
        step = (
            f"@{row[0].step}" if row[0].step is not None and (several_steps or lead.step is not None) else ""
        )
        if len(row) > 1:
            stem = _stem(row)
            # Runs that name no model often have their settings in their own names.
            is_telling = lead.model is None and stems[stem] == 1 and stem != lead.experiment
            name = " ".join(filter(None, [stem + step, "" if is_telling else differs, _seeds(candidate)]))
        elif lead.model and (differs or step) and lead.step is None and _says_nothing(lead, names):
            name = f"{lead.model if names[lead.label] == 1 else lead.name}{step} {differs}".strip()
        else:
            name = lead.name
        candidates.append(replace(candidate, name=name, differs=differs))
    return candidates


def _says_nothing(run: Run, names: Counter[str]) -> bool:
    is_random = bool(NAMED_BY_MLFLOW.fullmatch(run.name)) and run.origin is None
    return names[run.label] > 1 or (is_random and str(run.model) not in run.name)


def _shared(params: Sequence[Mapping[str, str]]) -> dict[str, str]:
    return {name: text for name, text in params[0].items() if all(each.get(name) == text for each in params)}


def _telling(names: list[str], own: set[str], traits: Sequence[Mapping[str, Hashable]]) -> list[str]:
    """As few of these as tell the candidates apart. Those that are not the model's `own` only break ties."""
    chosen: list[str] = []

    def kinds(*by: str) -> int:
        return len({tuple(map(each.get, by)) for each in traits})

    names.sort(key=lambda name: (len(name), name))
    settings = [name for name in names if name in own and name not in OF_A_CHECKPOINT]
    others = [name for name in names if name not in own]
    # Weights say least to a reader, and differ at every step.
    for choices, given in ((settings, ()), (others, ("@step",)), (names, ("@step",))):
        while len(chosen) < MAX_PARAMS_IN_NAME and (known := kinds(*given, *chosen)) < len(traits):
            gains = {name: kinds(*given, *chosen, name) for name in choices}
            if max(gains.values(), default=0) <= known:
                break
            chosen.append(max(gains, key=gains.__getitem__))
    return sorted(chosen)


def _rounded(text: str) -> str:
    """A random search draws values of 17 digits."""
    return f"{float(text):.4g}" if _LONG_DECIMAL.fullmatch(text) else text


def _shown(name: str, text: str) -> str:
    text = truncate(" ".join(text.split()), MAX_VALUE_LENGTH)
    return text if name.startswith("@") and "=" in text else f"{name.removeprefix('@')}={text}"


def _stem(row: Sequence[Job]) -> str:
    lead, names = row[0].run, {job.run.name for job in row}
    if len(names) == 1:
        return lead.name

    shared = os.path.commonprefix(list(names))  # noqa: RUF071
    # Without the word in which they part, such as the "s" of "net-s0" and "net-s1".
    whole = shared if shared in names else re.sub(r"[^-_/= ]*$", "", shared)
    return lead.model or re.sub(r"[-_/= ]*(seed[-_/= ]*)?$", "", whole) or lead.experiment or lead.name


def _seeds(candidate: Run) -> str:
    count = max((len(result.details.get("replicates", ())) for result in candidate.results), default=0)
    return f"({count} seeds)" if count else ""
