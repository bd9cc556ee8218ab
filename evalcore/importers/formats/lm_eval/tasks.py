"""The results of one lm-eval task."""

from evalcore.importers import loose
from evalcore.importers.formats.lm_eval.protocol import declaration, scorer, task_settings
from evalcore.importers.formats.lm_eval.report import Task, Value
from evalcore.importers.formats.lm_eval.samples import Samples
from evalcore.importers.reported import reported_result
from evalcore.result import Result


def task_results(task: Task, samples: Samples | None) -> list[Result]:
    contents = samples.contents() if samples else None
    settings = task_settings(task, contents)
    return [
        reported_result(
            declaration(task, value.metric),
            value.value,
            stderr=value.stderr,
            n=task.n or (len(contents) if contents else None),
            settings={**settings, "scorer": scorer(task, value)},
            examples=samples.evidence(value) if samples else None,
            dataset=task.name,
            variant=variant(value),
            step=task.report.model.step,
            notes=samples.notes() if samples else (),
        )
        for value in task.values
    ]


def variant(value: Value) -> str:
    return "" if value.filter == "none" else loose.text(value.filter)
