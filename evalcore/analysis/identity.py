"""Which runs are about one model, at one step, under the same hyperparameters and conditions."""

from __future__ import annotations

import itertools
import os.path
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from evalcore.analysis.params import comparable_params, eval_params, hyperparameters, seed_of
from evalcore.analysis.series import condition_identities
from evalcore.comparison.other_settings import other_changes
from evalcore.comparison.rule import apply_rule, protocol_differences
from evalcore.protocol import Scheme, Setting
from evalcore.result import Result, ResultKey, is_training_log
from evalcore.run import Run

#: Keys of an imported run's provenance: what `--model` said, and where a model's relative path starts.
NAMED_MODEL, WORKING_FOLDER = "named_model", "working_folder"
#: The traits that tell apart the weights of one name.
OF_A_CHECKPOINT = ("@weights", "@commit", "@folder", "@project")
_Traits = dict[str, Hashable]
_TRAINING_SEEDS = "one for each seed"
#: An imported model's other details, such as an adapter or a quantisation, make other weights of one name.
_NOT_OF_WEIGHTS = ("name", "commit", "add_bos_token", "enable_thinking", "chat_template")


@dataclass(eq=False, slots=True)
class Job:
    """A run, as far as it says which candidate it is about.

    Attributes:
        evals: The results that it shows, without training logs.
        weights: Fingerprints of its model, strongest first.
        commit: The one that an imported file gave, which it keeps under another name too.
        traits: What no two jobs of a candidate may differ in: params by name, and others after an "@".
        labels: The same, as people read them.
        is_guest: Whether it is an earlier checkpoint of a run, which is here only to join other runs.
    """

    run: Run
    order: int
    evals: dict[ResultKey, Result]
    step: int | None
    seed: int | None
    weights: tuple[str, ...]
    commit: str
    traits: _Traits
    labels: dict[str, str]
    is_guest: bool = False

    @classmethod
    def of(cls, run: Run, order: int) -> Job:
        evals = run.evals()
        step, labels = run.last_step, hyperparameters(run)
        traits: _Traits = dict(comparable_params(labels))
        current = [result for result in evals.values() if result.step == step]
        # Another tool's prompt and sampling come with its task, and so are part of the eval.
        for name, (identity, label) in _conditions([] if "imported_from" in run.provenance else current):
            traits[f"@{name}"], labels[f"@{name}"] = identity, label
        models = (result.conditions.get("model") for result in current)
        model = next((model for model in models if model and model.fingerprints), None)
        commit = ""
        if model and "imported_from" in run.provenance:
            commit = str(model.details.get("commit", ""))
            traits["@loaded"] = label = _how_loaded(model, step)
            labels |= {"@loaded": label} if label else {}
        return cls(run, order, evals, step, seed_of(run), weights_of(model), commit, traits, labels)

    @property
    def time(self) -> float:
        return self.run.started.timestamp() if self.run.started else self.order

    @property
    def stands_alone(self) -> bool:
        """Whether it is a candidate already, or holds several models or seeds."""
        results = self.evals.values()
        models = {result.conditions["model"].label for result in results if "model" in result.conditions}
        seeds = {result.seed for result in results} - {None}
        return bool(self.run.members) or len(models) > 1 or len(seeds) > 1


def weights_of(model: Setting | None) -> tuple[str, ...]:
    """The fingerprints that show a model's weights, strongest first."""
    found = model.by_scheme.items() if model else ()
    return tuple(entry for scheme, entry in found if scheme not in (Scheme.SETTINGS, Scheme.ALL_SETTINGS))


def _how_loaded(model: Setting, step: int | None) -> str:
    loaded = {name: str(value) for name, value in model.details.items() if name not in _NOT_OF_WEIGHTS}
    if step is not None and "revision" in loaded:  # `stage2-step300-tokens4B` is a checkpoint of `stage2`.
        loaded["revision"] = re.split(r"[-_/.]?(?:global|step|checkpoint|ckpt|iter)", loaded["revision"])[0]
    return " ".join(f"{name}={value}" for name, value in loaded.items() if value)


def _conditions(results: Sequence[Result]) -> Iterator[tuple[str, tuple[Hashable, str]]]:
    """The conditions on which all the results that depend on them agree."""
    found: dict[str, dict[Hashable, str]] = defaultdict(dict)
    # Chosen first, since asking for a definition may read an evaluation's rows.
    conditional = (each for each in results if len(each.conditions) > ("model" in each.conditions))
    alike = {(each.definition.conditions, *each.conditions.items()): each for each in conditional}
    for result in alike.values():
        for name, identity in condition_identities(result).items():
            if name != "model":
                found[name][identity] = result.conditions[name].label
    return ((name, values.popitem()) for name, values in found.items() if len(values) == 1)


def jobs_by_model(jobs: Sequence[Job]) -> list[list[Job]]:
    """Jobs that share a model's name or its weights. Those that name none need all their params alike."""
    names: dict[Hashable, Hashable] = {}

    def root(name: Hashable) -> Hashable:
        while name in names:
            name = names[name]
        return name

    _align_schemes(jobs)
    keys = [_model_key(job) for job in jobs]
    for job, key in zip(jobs, keys, strict=True):
        if job.weights and key is not job and (one := root(job.weights[:1])) != (other := root(key)):
            names[one] = other
    families: dict[Hashable, list[Job]] = defaultdict(list)
    for job, key in zip(jobs, keys, strict=True):
        families[root(key)].append(job)
    return list(families.values())


def _model_key(job: Job) -> Hashable:
    if job.stands_alone:
        return job
    if job.run.model is not None:
        # Another paper's numbers are no rerun of ours, and never fill in for them.
        return (job.run.model, job.run.cited) if job.run.cited else job.run.model.removeprefix("./")
    if job.seed is None or not hyperparameters(job.run):
        return job
    params = comparable_params(hyperparameters(job.run) | eval_params(job.run))
    return job.run.experiment, frozenset(params.items())


def _align_schemes(jobs: Iterable[Job]) -> None:
    """Weights that have only an older fingerprint take the newer one, if just one goes with it."""
    newer: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    weighed = [job for job in jobs if job.weights]
    for job in weighed:
        for older in job.weights[1:]:
            newer[older].add(job.weights)
    for job in weighed:
        if len(known := newer[job.weights[0]]) == 1:
            (job.weights,) = known


def same_candidate(family: Sequence[Job]) -> list[list[Job]]:
    """One model's jobs by candidate. A job that could belong to several is one by itself."""
    if len(family) == 1:
        return [list(family)]
    jobs = _with_guests(family)
    mark_checkpoints(jobs)
    classes: dict[frozenset[tuple[str, Hashable]], list[Job]] = defaultdict(list)
    for job in jobs:
        classes[frozenset(job.traits.items())].append(job)
    members = list(classes.values())
    groups: dict[Hashable, list[Job]] = defaultdict(list)
    for own, fitting in zip(members, _compatible([each[0].traits for each in members]), strict=True):
        open_questions = _disagreements(members[index][0].traits for index in fitting)
        # Under whichever prompt, they are about the same weights.
        is_one_model = own[0].weights or all(
            name[0] == "@" and name not in OF_A_CHECKPOINT for name in open_questions
        )
        for job in own:
            groups[fitting if not open_questions else own[0] if is_one_model else job].append(job)
    return [sorted(group, key=lambda job: (job.is_guest, job.order)) for group in groups.values()]


def _with_guests(family: Sequence[Job]) -> list[Job]:
    """A training run also holds results about the checkpoints that other jobs evaluate."""
    wanted = {job.step for job in family if job.run.model and job.step is not None}
    present = {(job.run.run_id, job.step) for job in family}
    guests = []
    for job in family:
        own = {result.step for result in job.run.results if not is_training_log(result)}
        for step in sorted(wanted & own) if job.run.step is None and job.run.run_id else ():
            if (job.run.run_id, step) not in present:
                guests.append(Job.of(replace(job.run, step=step), job.order))
                guests[-1].is_guest = True
    return [*family, *guests]


def mark_checkpoints(jobs: Sequence[Job]) -> None:
    """Add to the traits of one model's jobs their weights and step, which one may take from another."""
    _mark_weights(jobs)
    _mark_projects(jobs)
    for job in jobs:
        job.traits["@step"] = job.step
        if job.commit:
            job.traits["@commit"], job.labels["@commit"] = job.commit, job.commit[:7]
    for job, label in folders_in_doubt(jobs).items():
        job.traits["@folder"], job.labels["@folder"] = _folder(job), label


def is_unproven(job: Job) -> bool:
    """Whether only the name in an imported file says which weights it is about."""
    facts = job.run.provenance
    return "source_file" in facts and not (job.weights or NAMED_MODEL in facts or job.run.members)


def folders_in_doubt(jobs: Sequence[Job]) -> dict[Job, str]:
    """Those of one model's jobs whose name may stand for several checkpoints, with their folders in short.

    The sign is one eval with two values in two folders. It puts their other evals in doubt too.
    """
    by_step: dict[int | None, list[Job]] = defaultdict(list)
    for job in filter(is_unproven, jobs):
        by_step[job.step].append(job)
    found: dict[Job, str] = {}
    for own in by_step.values():
        if len(folders := set(map(_folder, own))) > 1 and _folders_disagree(own):
            labels = _short_folders(folders)
            found |= {job: labels[_folder(job)] for job in own}
    return found


def _folder(job: Job) -> PurePath:
    return PurePath(os.path.normpath(job.run.provenance["source_file"])).parent


def _folders_disagree(jobs: Sequence[Job]) -> bool:
    repeats: dict[Hashable, list[tuple[PurePath, Result]]] = defaultdict(list)
    for job in jobs:
        folder = _folder(job)
        for key, result in () if job.run.has_failed else job.evals.items():
            repeats[key, job.seed, frozenset(job.traits.items())].append((folder, result))
    return any(
        here != there and repr(first.value) != repr(second.value) and measured_alike(first, second)
        for each in repeats.values()
        for (here, first), (there, second) in itertools.combinations(each, 2)
    )


def _short_folders(folders: set[PurePath]) -> dict[PurePath, str]:
    """Without the start and the end that they share."""
    paths = [folder.parts for folder in folders]
    start = len(os.path.commonprefix(paths))  # noqa: RUF071
    end = len(os.path.commonprefix([parts[start:][::-1] for parts in paths]))  # noqa: RUF071
    return {each: "/".join(each.parts[start : len(each.parts) - end]) or each.name for each in folders}


def _mark_projects(jobs: Sequence[Job]) -> None:
    """Many projects have an `out`. A Trainer's relative path stands only for files under where it starts."""
    unproven = list(filter(is_unproven, jobs))
    roots = {PurePath(path) for job in unproven if (path := job.run.provenance.get(WORKING_FOLDER))}
    for job in unproven if roots else ():
        around = (root for root in sorted(roots, reverse=True) if _folder(job).is_relative_to(root))
        root = PurePath(job.run.provenance.get(WORKING_FOLDER) or next(around, _folder(job)))
        job.traits["@project"], job.labels["@project"] = root, root.name


def measured_alike(first: Result, second: Result) -> bool:
    """Whether one result could be a rerun or a replicate of another."""
    if first.protocol.keys() != second.protocol.keys() or protocol_differences(
        first, second, use_evidence=False
    ):
        return False
    if other_changes(first, second):
        return False
    if (first.protocol, first.conditions) == (second.protocol, second.conditions):  # as most reruns are
        return True
    rule = apply_rule(first, second, use_evidence=False)
    # What neither records is no difference. What cannot be verified, or only one records, may be.
    doubts = (reason for reason in (*rule.changed, *rule.unknown) if reason.baseline or reason.value)
    return all(
        reason.field == "model" or (reason.doubt and first.protocol == second.protocol) for reason in doubts
    )


def _mark_weights(jobs: Sequence[Job]) -> None:
    """Other weights are another model, unless they are what other training seeds made of one recipe."""
    by_weights: dict[str, list[Job]] = defaultdict(list)
    for job in sorted(jobs, key=lambda job: (job.run.has_failed, -job.time)):
        if job.weights:
            by_weights[job.weights[0]].append(job)
    taken = set()
    for weights, same in by_weights.items():
        seeds, steps = ({getattr(job, name) for job in same} - {None} for name in ("seed", "step"))
        mark = weights
        if len(steps) == 1:
            (step,) = steps
            for job in same:
                job.step = step
        if len(seeds) == 1:
            (seed,) = seeds
            params = frozenset(item for job in same for item in job.traits.items() if item[0][0] != "@")
            if (place := (same[0].run.model, same[0].step, params, seed)) not in taken:
                taken.add(place)
                mark = f"{_TRAINING_SEEDS} of {same[0].run.model}"
        for job in same:
            job.traits["@weights"] = mark
            if mark == weights:
                job.labels["@weights"] = f"#{weights[-6:]}"


def _compatible(traits: Sequence[_Traits]) -> list[frozenset[int]]:
    """For each, those that agree with it on all that both record. A sweep has few sets of names."""
    by_names: dict[frozenset[str], list[int]] = defaultdict(list)
    for index, each in enumerate(traits):
        by_names[frozenset(each)].append(index)
    found: list[set[int]] = [set() for _ in traits]
    for names, ours in by_names.items():
        for others, theirs in by_names.items():
            shared = list(names & others)
            by_values: dict[Hashable, list[int]] = defaultdict(list)
            for index in theirs:
                by_values[tuple(map(traits[index].get, shared))].append(index)
            for index in ours:
                found[index].update(by_values.get(tuple(map(traits[index].get, shared)), ()))
    return list(map(frozenset, found))


def _disagreements(traits: Iterable[_Traits]) -> set[str]:
    seen: _Traits = {}
    return {name for each in traits for name, value in each.items() if seen.setdefault(name, value) != value}
