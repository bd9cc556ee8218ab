"""The settings that an Inspect log records."""

from collections.abc import Sequence

from evalcore.importers import json_values
from evalcore.importers.inspect_ai.log import Log
from evalcore.importers.json_values import Json
from evalcore.importers.reported import count_setting, dataset_setting, recorded
from evalcore.protocol import Setting

#: The generation options that can change an answer, and the budgets that can cut one short.
_SAMPLING = (
    "temperature",
    "top_p",
    "top_k",
    "max_tokens",
    "stop_seqs",
    "best_of",
    "num_choices",
    "frequency_penalty",
    "presence_penalty",
    "logit_bias",
    "verbosity",
    "effort",
    "reasoning_effort",
    "reasoning_mode",
    "reasoning_tokens",
    "response_schema",
)
_BUDGETS = (
    "message_limit",
    "max_messages",
    "token_limit",
    "turn_limit",
    "time_limit",
    "working_limit",
    "cost_limit",
)


def log_settings(log: Log, *, n: int | None, contents: Sequence[str] | None) -> dict[str, Setting | None]:
    """All but the scorer. `contents` are digests of every prompt that was scored."""
    size = json_values.count(json_values.mapping(log.spec, "dataset").get("samples"))
    generation = json_values.mapping(log.spec, "model_generate_config") | json_values.mapping(
        log.header, "plan", "config"
    )
    sampling = json_values.picked(generation, _SAMPLING) | json_values.picked(log.config, _BUDGETS)
    return {
        "dataset": _dataset(log, size, contents, whole=n == size),
        "sample_count": count_setting(log.task, examples=n, whole=bool(n) and n == size, samples=log.epochs),
        "model": log.model.setting,
        "prompt": _prompt(log, generation),
        "sampling": recorded(sampling, label=None if sampling else "the provider's defaults"),
    }


def scorer(log: Log, score: Json, metric_options: Json) -> Setting:
    name = json_values.text(score.get("scorer") or score.get("name")).rpartition("/")[2]
    options = json_values.mapping(score, "params")
    reducer = json_values.text(
        score.get("reducer") or next(iter(json_values.sequence(log.config.get("epochs_reducer"))), "")
    )
    version = json_values.text(log.spec.get("task_version", 0))
    definition = {
        "tool": "Inspect",
        "scorer": name,
        "task_version": version,
        "grader": _grader(log, name, options),
        "reducer": None if reducer in ("", "mean") else reducer,
        "options": json_values.picked(options, options.keys() - {"model", "model_role"}) or None,
        "metric_options": metric_options or None,
    }
    shown = [
        f"Inspect {name}".strip(),
        definition["reducer"],
        definition["grader"] and f"graded by {definition['grader']}",
    ]
    return recorded(definition, label=", ".join([*map(str, filter(None, shown)), f"task version {version}"]))


def _grader(log: Log, scorer_name: str, options: Json) -> str | None:
    """A model-graded scorer uses its own model, or else its role's, or else the model under test."""
    built_in = scorer_name.startswith("model_graded")
    role = json_values.mapping(log.spec, "model_roles").get(
        json_values.text(options.get("model_role", "grader"))
    )
    graders = json_values.sequence(
        options.get("model") or (role if built_in or "model_role" in options else None)
    )
    names = [json_values.text(json_values.mapping(grader).get("model", grader)) for grader in graders]
    return ", ".join(names) or (log.model.name if built_in else None)


def _dataset(log: Log, size: int | None, contents: Sequence[str] | None, *, whole: bool) -> Setting | None:
    dataset = json_values.mapping(log.spec, "dataset")
    shuffled = dataset.get("shuffled") or log.config.get("sample_shuffle") not in (None, False)
    if contents is None and shuffled and not whole:
        return None  # Which of its samples were drawn is not recorded.
    name = json_values.text(dataset.get("name"))
    # A task's arguments may choose its data, and without the samples there is no telling whether they did.
    source = {
        "task": log.task,
        "dataset": name or None,
        "arguments": json_values.mapping(log.spec, "task_args") or None,
    }
    ids = sorted(map(json_values.text, json_values.sequence(dataset.get("sample_ids")) or log.prompts))
    return dataset_setting(log.task, source, extent=[size] if whole else [size, ids], contents=contents)


def _prompt(log: Log, generation: Json) -> Setting | None:
    """The solvers and their arguments hold the system message, the template, the shots and the tools."""
    steps = json_values.mappings(json_values.mapping(log.header, "plan").get("steps"))
    if not steps:
        return None
    solvers = [
        {
            "solver": json_values.text(step.get("solver")).rpartition("/")[2],
            **{key: value for key, value in json_values.mapping(step, "params").items() if key != "seed"},
        }
        for step in steps
    ]
    label = " → ".join(json_values.text(solver["solver"]) for solver in solvers)
    return recorded({"solvers": solvers, **json_values.picked(generation, ["system_message"])}, label=label)
