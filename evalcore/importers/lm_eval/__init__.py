"""Results of lm-evaluation-harness 0.3 and 0.4, and of their forks, with their samples as evidence."""

import json
import re

from evalcore.errors import EvalcoreError
from evalcore.importers import json_values
from evalcore.importers.files import ResultsFile, parse_date
from evalcore.importers.lm_eval.report import Report
from evalcore.importers.lm_eval.samples import is_samples, task_samples
from evalcore.importers.lm_eval.tasks import task_results, with_groups
from evalcore.protocol import digest
from evalcore.run import Run

_OWN_KEYS = {"versions", "config", "configs", "config_general", "n-shot"}


def read(file: ResultsFile) -> list[Run] | None:
    if is_samples(file.json):
        raise EvalcoreError(
            f"{file.path}: holds lm-eval's samples, which name no model and no protocol. "
            "They are imported with their results file: keep the two in one folder, and import that."
        )
    # Scripts often save only the `results` part.
    document = {"results": file.json} if _has_keys(file.json, r"\w+_stderr,.+|\w+,none") else file.json
    if not _is_results(document):
        return None
    report = Report(document)
    results = []
    for task in report.tasks:
        results += task_results(task, task_samples(file, task))
    results = with_groups(report, results)
    if not results:
        raise EvalcoreError(f"{file.path}: is lm-eval's output, but no task in it has a value.")
    run = file.run(
        "lm-eval",
        date=parse_date(document.get("date")),
        facts={
            "backend": report.config.get("model"),
            "dtype": report.config.get("model_dtype") or report.arguments.get("dtype"),
            **json_values.picked(document, ["lm_eval_version", "transformers_version", "git_hash"]),
        },
        name=report.run_name() or file.name,
        results=tuple(results),
        model=report.model.name,
        origin=f"lm-eval:{digest(json.dumps({**document, 'samples': None}, sort_keys=True))}",
    )
    return [run]


def _is_results(document: object) -> bool:
    found = json_values.mapping(document)
    if "results" not in found or "eval" in found:
        return False
    if isinstance(found["results"], list):
        return any("task_name" in entry for entry in json_values.mappings(found["results"]))
    return bool(_OWN_KEYS & found.keys()) or _has_keys(found["results"], r".+,.+|.+_stderr")


def _has_keys(results: object, pattern: str) -> bool:
    """Whether any task has a metric whose name is of this pattern."""
    entries = json_values.mappings(list(json_values.mapping(results).values()))
    return any(re.fullmatch(pattern, key[:200]) for entry in entries for key in entry)
