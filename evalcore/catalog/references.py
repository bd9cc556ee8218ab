"""What a person's name for a run refers to."""

from __future__ import annotations

import difflib
import re

from evalcore.catalog.index import Index
from evalcore.errors import EvalcoreError

_WITH_STEP = re.compile(r"(.+)@(-?[0-9]{1,18})", re.DOTALL)
_LISTED = 5
_NAMES_TO_SUGGEST_FROM = 2000


def resolve(index: Index, reference: str) -> tuple[str, int | None]:
    """The id and step that an id, a unique name or an id's prefix names, with or without `@STEP`.

    A run whose own name ends like a step is found by that name first.
    """
    if run_id := _find(index, reference):
        return run_id, None
    name, step = split_step(reference)
    if step is not None and (run_id := _find(index, name)):
        return run_id, step
    recent = index.fetch(
        f"SELECT name FROM cache.shown_runs ORDER BY started DESC LIMIT {_NAMES_TO_SUGGEST_FROM}"
    )
    close = difflib.get_close_matches(reference[:250], {name for (name,) in recent}, n=1)
    advice = f"Did you mean {close[0]!r}?" if close else "`evalcore runs` lists them."
    raise EvalcoreError(f"No run has the name or id {reference!r}. {advice}")


def split_step(reference: str) -> tuple[str, int | None]:
    split = _WITH_STEP.fullmatch(reference)
    return (split[1], int(split[2])) if split else (reference, None)


def _find(index: Index, text: str) -> str | None:
    if text in index.packed:
        return text
    for condition in ("name = ?", "starts_with(run_id, ?)") if text else ():
        matches = index.fetch(
            f"""SELECT run_id, experiment, strftime(started, '%Y-%m-%d %H:%M')
                FROM cache.shown_runs WHERE {condition} ORDER BY started DESC""",
            [text],
        )
        if len(matches) > 1:
            listed = "".join(f"\n  {run_id}  {when}  {where}" for run_id, where, when in matches[:_LISTED])
            raise EvalcoreError(
                f"{text!r} fits {len(matches):,} runs. Name one by its id, or the start of it:{listed}"
            )
        if matches:
            return str(matches[0][0])
    return None
