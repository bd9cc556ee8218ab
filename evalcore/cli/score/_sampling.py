"""The options of `score samples` that draw the samples from a model."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from evalcore._util.progress import Progress
from evalcore.cli._models import served_model
from evalcore.cli._options import COUNT, LOADING_OPTIONS, PATH, option_group, specified
from evalcore.cli._output import emit
from evalcore.cli.score._options import Scoring
from evalcore.errors import EvalcoreError

if TYPE_CHECKING:
    from evalcore.metrics.text.samples import Samples
    from evalcore.models.suites.sample_files import SampleFile


drawing_options = option_group(
    "drawing",
    click.option("--draw", "samples", type=COUNT, metavar="N", help="Draw N samples a prompt from --model."),
    click.option("--temperature", type=click.FloatRange(min=0), help="0 is greedy.  [default: 1]"),
    click.option("--top-p", type=click.FloatRange(0, 1, min_open=True), help="[default: 1]"),
    click.option("--top-k", type=COUNT, help="[default: every token]"),
    click.option("--max-new-tokens", type=COUNT, help="[default: 128]"),
    click.option(
        "--stop", metavar="TEXT", multiple=True, help="End a sample before this; \\n is a line end."
    ),
    click.option(
        "--chat-template/--no-chat-template",
        default=None,
        help="Put each prompt in the model's chat template.  [default: if it has one]",
    ),
    click.option("--batch-size", type=COUNT, help="Samples at once.  [default: 32]"),
    *LOADING_OPTIONS,
    click.option("--save", type=PATH, metavar="FILE", help="Also write the drawn samples as JSON Lines."),
)


def given_options(drawing: dict[str, Any], serving: dict[str, Any]) -> dict[str, Any]:
    """The options that were typed. Without --draw they would do nothing, so they are refused."""
    given = specified(drawing | serving)
    if given and "samples" not in given:
        name = min(given)
        flag = f"{'no-' if given[name] is False else ''}{name.replace('_', '-')}"
        raise EvalcoreError(
            f"--{flag} goes with --draw. Record how a file's samples were made with --prompt and --sampling."
        )
    return specified(drawing)


def drawn_samples(
    file: SampleFile,
    scoring: Scoring,
    serving: dict[str, Any],
    *,
    system_prompt: str | None,
    progress: Progress,
    **options: Any,
) -> Samples:
    from evalcore.cli.score._listing import check_destination
    from evalcore.inputs.files import plain_stem
    from evalcore.models.language.causal_lm import LoadOptions
    from evalcore.models.language.sampling import draw_samples

    if scoring.model is None:
        raise EvalcoreError("--draw needs --model: a Hugging Face name, a folder or a served model's name.")
    prompts = file.prompts_to_draw()
    loading = {name: options.get(name) for name in LoadOptions.__annotations__}
    save: Path | None = options.pop("save", None)
    check_destination(save, file.table.path)
    options["stop"] = [stop.replace("\\n", "\n") for stop in options.get("stop", ())]
    samples = draw_samples(
        served_model(scoring.model, serving, loading) or scoring.model,
        **prompts,
        **options,
        dataset=scoring.dataset or plain_stem(file.table.path),
        system_prompt=system_prompt,
        seed=scoring.seed or 0,
        progress=progress,
    )
    if save:
        emit("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in _rows(samples)), save)
    return samples


def _rows(samples: Samples) -> Iterator[dict[str, object]]:
    """The samples as `score samples` reads them."""
    known = {
        "prompt_id": samples.ids,
        "prompt": samples.prompts,
        "expected": samples.expected,
        "group": samples.groups,
        "slice": samples.slices,
    }
    for output, prompt in zip(samples.texts("--save"), samples.codes.tolist(), strict=True):
        yield {**{name: values[prompt] for name, values in known.items() if values}, "output": output}
