"""Check a declaration against a run, and store it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from evalcore.errors import EvalcoreError
from evalcore.phrases import listed
from evalcore.protocol import SettingLike
from evalcore.result import Result, settings_of
from evalcore.run import Run
from evalcore.tracking.address import Address
from evalcore.tracking.client import connected
from evalcore.tracking.config import check_field
from evalcore.tracking.declarations import covers, declared_setting, is_open
from evalcore.tracking.documents import FORMAT
from evalcore.tracking.provenance import current_user
from evalcore.tracking.schema import DECLARATION, DeclarationDocument, StoredSetting
from evalcore.tracking.writing import Writer


def write_declaration(
    runs: Sequence[Run],
    settings: Mapping[str, SettingLike],
    *,
    dataset: str | None,
    metric: str | None,
    address: Address,
) -> None:
    """Nothing is stored unless every field would take effect in every run."""
    if not (runs and settings):
        raise EvalcoreError("There is nothing to declare: give a run, and a field such as its tokenizer.")
    for field in settings:
        check_field(field)
    declaration = DeclarationDocument(
        format=FORMAT,
        settings={
            field: StoredSetting.of(declared_setting(field, value)) for field, value in settings.items()
        },
        dataset=dataset,
        metric=metric,
        author=current_user(),
    )
    for run in runs:
        covered = _covered(run, declaration)
        for field in settings:
            _check_open(field, covered, run.name)
    with connected(address) as client:
        writer = Writer(client, address)
        for run in runs:
            writer.add_document(writer.existing(run.run_id), DECLARATION, declaration)


def _covered(run: Run, declaration: DeclarationDocument) -> list[Result]:
    if run.step is not None:
        raise EvalcoreError("A declaration holds at every step, so name the run without @STEP.")
    covered = [result for result in run.results if covers(declaration, result.key)]
    if not covered:
        known = listed(sorted(str(result.key) for result in run.results), most=10)
        raise EvalcoreError(f"The run {run.name!r} has no such result. It has {known or 'none at all'}.")
    return covered


def _check_open(field: str, results: Sequence[Result], run_name: str) -> None:
    concerned = [
        settings_of(result)
        for result in results
        if field in (*result.definition.protocol_fields, *result.definition.condition_fields)
    ]
    if not concerned:
        raise EvalcoreError(
            f"None of these results of {run_name!r} depends on {field}, so it would change nothing."
        )
    if not any(is_open(settings, field) for settings in concerned):
        raise EvalcoreError(
            f"The run {run_name!r} recorded its {field} as {concerned[0][field].label!r}, "
            "and a declaration never replaces what was measured."
        )
