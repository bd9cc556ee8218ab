"""The `evalcore run --like` command that would mend a grey cell, or fill an empty one.

It is made of a store's text and pasted into a shell, so every part is quoted and none can be an option.
"""

import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import PurePath

from evalcore.analysis.params import hyperparameters, seed_of
from evalcore.analysis.standing import Assessment, Standing
from evalcore.comparison.compare import Comparison
from evalcore.comparison.families.lost_text import loss_matters
from evalcore.comparison.settings import known_to_differ, same_setting
from evalcore.models.loading import DTYPES
from evalcore.models.suites.evals import CONTEXT_LIMIT
from evalcore.models.suites.recipes import (
    OF_REFERENCE,
    TOP_K,
    NotRepeatableError,
    Recipe,
    is_served,
    is_uncut,
    recipe_of,
    server_settings,
)
from evalcore.protocol import Setting
from evalcore.result import Result
from evalcore.run import Run, short_id
from evalcore.tracking.checkpoints import MODEL_SOURCE

MAX_PARAMS = 8
MAX_PART_LENGTH = 400
_DTYPE_IN_LABEL = re.compile(r" \(b?float[0-9]+\)$")


def mending_command(baseline: Run, run: Run, comparison: Comparison) -> str:
    """Empty unless the cell is grey, and measuring the model as the baseline was would lift that."""
    old, new = comparison.baseline, comparison.candidate
    if old is None or not comparison.verdict.is_grey or not _can_be_measured_as(old, new):
        return ""
    return _like_command(baseline, run, [old], new)


def settling_command(baseline: Run, found: Assessment) -> str:
    """What would measure the required results that a candidate lacks, where they leave its standing open."""
    run, is_open = found.run, found.standing in (Standing.INCOMPLETE, Standing.NOT_COMPARABLE)
    if not is_open or found.is_unsound or run.status != "FINISHED" or not run.evals():
        return ""
    cells = (check.comparison for check in found.lacking if check.comparison)
    mending = next(filter(None, (mending_command(baseline, run, cell) for cell in cells)), "")
    own = next((each for each in run.evals().values() if "context" in each.protocol), None)
    own = own or next(iter(run.evals().values()))
    missing = [check.baseline for check in found.lacking if check.comparison is None]
    return mending or _like_command(baseline, run, [each for each in missing if _can_give(own, each)], own)


def _like_command(baseline: Run, run: Run, wanted: Iterable[Result], own: Result) -> str:
    """Empty if no `wanted` result of the baseline's can be repeated. `own` is one of the run's."""
    recipes: list[Recipe] = []
    for result in wanted:
        with suppress(NotRepeatableError):
            recipes.append(recipe_of(result))
    model = own.conditions.get("model")
    if not (recipes and model and baseline.run_id) or run.cited:
        return ""
    source, options = _model(run, model)
    source = source.replace("/checkpoint-*", f"/checkpoint-{own.step}")
    options |= {"--step": own.step, "--seed": seed_of(run) or None}
    options["--experiment"] = run.experiment if run.experiment != baseline.experiment else None
    dtypes = [_dtype(each.conditions.get("model")) for each in (own, *baseline.evals().values())]
    options["--dtype"] = dtypes[0] if len(set(filter(None, dtypes))) > 1 else None
    for recipe in recipes:
        options |= {"--against": recipe.reference} if recipe.reference else {}
        options |= {"--check": f"python:FILE.py:{recipe.function}"} if recipe.function else {}
        options |= {"--served-tokenizer": "NAME"} if recipe.windows and is_served(own) else {}
        options |= {"--judge-url": "URL"} if recipe.rubric else {}
    pairs = [(name, str(value)) for name, value in options.items() if value is not None]
    # Without the weights to go by, or with other runs of its name, they say which candidate it is.
    params = hyperparameters(run)
    pairs += [("--param", f"{name}={text}") for name, text in params.items() if len(params) <= MAX_PARAMS]
    reference = re.sub("[0-9a-f]{32}", lambda found: short_id(found[0]), baseline.reference)
    words = [word for pair in pairs if _is_plain(pair[1]) for word in pair]
    return shlex.join(
        ["evalcore", "run", "--like", reference, source if _is_plain(source) else "MODEL", *words]
    )


def _can_be_measured_as(old: Result, new: Result) -> bool:
    first, second = old.conditions.get("model"), new.conditions.get("model")
    if first and second and same_setting(first, second) and (old.step == new.step or first.fingerprints):
        return False  # That would be the baseline once more.
    if loss_matters(old, new) or ("context" in old.definition.protocol and "window" not in _context(old)):
        return False
    # Another kind of model, such as an encoder-decoder, records other parts.
    return _can_give(new, old) and not (
        "bos" in _context(new) and _context(old).keys() != _context(new).keys()
    )


def no_server_gives(own: Result, wanted: Result) -> bool:
    """Whether `own` is a served model's, and `wanted` needs the scores of the whole vocabulary."""
    return is_served(own) and bool(TOP_K.fullmatch(wanted.metric) or wanted.metric in OF_REFERENCE)


def _can_give(own: Result, wanted: Result) -> bool:
    """Whether the model behind `own` could give a result that compares with `wanted`, as far as it shows."""
    if server_settings(wanted) or server_settings(own) or no_server_gives(own, wanted):
        return False
    if known_to_differ(wanted.protocol.get("tokenizer"), own.protocol.get("tokenizer")):
        return False
    window, limit = _context(wanted).get("window"), own.details.get(CONTEXT_LIMIT)
    if not (isinstance(window, int) and isinstance(limit, int) and window > limit):
        return True
    is_cut_by_limit = (
        own.dataset == wanted.dataset and _context(own).get("window") == limit and not is_uncut(own)
    )
    return is_uncut(wanted) and not is_cut_by_limit


def _context(result: Result) -> Mapping[str, object]:
    return result.protocol["context"].details if "context" in result.protocol else {}


def _model(run: Run, model: Setting) -> tuple[str, dict[str, object]]:
    """What to load, and the options that make it the same model under the same name."""
    if model.is_served:
        return model.label, {"--base-url": "URL"}
    label = _DTYPE_IN_LABEL.sub("", model.label)
    name, _, revision = label.partition("@")
    source = next(filter(None, (_source(each, name) for each in run.members or (run,))), "MODEL")
    if source == name:
        return source, {"--revision": revision or None}
    return source, {"--model": None if PurePath(source).name == label else model.label}


def _source(run: Run, name: str) -> str:
    """An earlier release recorded only its command, in which the model's name may be found."""
    if source := run.provenance.get(MODEL_SOURCE):
        return source
    with suppress(ValueError):
        words = shlex.split(run.provenance.get("command", ""))
        return next((word for word in words[1:] if name in (word, PurePath(word).name)), "")
    return ""


def _dtype(model: Setting | None) -> str | None:
    dtype = model.details.get("dtype") if model else None
    return str(dtype) if dtype in DTYPES else None


def _is_plain(text: str) -> bool:
    return text.isprintable() and not text.startswith("-") and 0 < len(text) <= MAX_PART_LENGTH
