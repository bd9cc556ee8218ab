"""Settings that a user states afterwards. They fill in what is unknown, and never replace a measurement."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from evalcore._util.text import listed
from evalcore.errors import EvalcoreError
from evalcore.importers.names import is_loss, settings_from
from evalcore.protocol import (
    FIELDS,
    Scheme,
    Setting,
    SettingLike,
    condition_settings,
    fingerprint,
    is_made_of_values,
    named_texts,
    sample_count,
)
from evalcore.result import UNNAMED_DATASET, Result, ResultKey, condition_fields, protocol_fields, settings_of
from evalcore.run import Run
from evalcore.tracking.backend.address import Address
from evalcore.tracking.backend.client import connected
from evalcore.tracking.format.documents import DECLARATION, FORMAT, DeclarationDocument, StoredSetting, new_id
from evalcore.tracking.format.records import StoredMeasurement, restored_settings
from evalcore.tracking.provenance import current_user
from evalcore.tracking.writing import Writer

_COUNTED = {"example": "examples", "sample": "samples", "generated": "generated", "reference": "reference"}
_COUNT = re.compile(rf"([0-9][0-9,]{{0,20}}) ({'|'.join(_COUNTED)})s?")


def declared_setting(field: str, value: SettingLike) -> Setting:
    """A value as a declared setting. Text is read as a param or a shown label is, so that they agree.

    >>> declared_setting("sample_count", 1200).label
    '1,200 examples'
    >>> declared_setting("context", "window=1024, stride=512").details
    {'stride': 512, 'window': 1024}
    """
    if field not in FIELDS:
        setting = Setting.of(value.strip() if isinstance(value, str) else value)
        if not (field.strip() and setting.label):
            raise EvalcoreError(f"A field needs a name and a value, but got {field!r} and {value!r}.")
    elif isinstance(value, str | int | float) and not is_made_of_values(field, str(value)):
        text = str(value).strip()
        if not text:
            raise EvalcoreError(f"The value declared for {field} is empty.")
        setting = _counts(field, text) or _named_values(field, text) or settings_from({field: text})[field]
    elif field == "sample_count" and isinstance(value, Mapping):
        setting = sample_count(**value)
    else:
        setting = condition_settings(**{field: value})[field]
    return replace(setting, declared=True)


def covers(declaration: DeclarationDocument, key: ResultKey) -> bool:
    return declaration.dataset in (None, key.dataset) and declaration.metric in (None, key.metric)


def is_open(settings: Mapping[str, Setting], field: str) -> bool:
    """Whether a field may be declared: it is unknown, or was only declared before."""
    return field not in settings or settings[field].declared or bool(settings[field].doubt)


def with_declaration(measurement: StoredMeasurement, declaration: DeclarationDocument) -> StoredMeasurement:
    series = measurement.series
    if not covers(declaration, series.key):
        return measurement
    declared = {
        field: replace(setting, declared=True)
        for field, setting in restored_settings(declaration.settings).items()
    }
    own = [field for field in declared if field not in FIELDS]
    protocol = _filled(series.protocol, declared, (*series.definition.protocol_fields, *own))
    key = series.key
    # The series takes the dataset's name, unless it has one of its own.
    named_by_field = key.dataset in (UNNAMED_DATASET, str(series.protocol.get("dataset")))
    if "dataset" in declared and named_by_field and is_open(series.protocol, "dataset"):
        key = key._replace(dataset=declared["dataset"].label)
    conditions = _filled(measurement.conditions, declared, series.definition.condition_fields)
    series = replace(series, key=key, protocol=protocol)
    return StoredMeasurement(series, conditions, measurement.entry, measurement.logged)


def _filled(
    settings: Mapping[str, Setting], declared: Mapping[str, Setting], fields: tuple[str, ...]
) -> dict[str, Setting]:
    open_fields = (field for field in fields if field in declared and is_open(settings, field))
    return {**settings, **{field: _over(settings.get(field), declared[field]) for field in open_fields}}


def _over(known: Setting | None, declared: Setting) -> Setting:
    """A name settles what was unknown of a setting. The part that was known still counts."""
    details = known.details if known else {}
    part = list(known.fingerprints) if known and details.get("partial") else details.get("known_part")
    if not part:
        return declared
    both = fingerprint(Scheme.DECLARED, [part, declared.label])
    return replace(
        declared,
        fingerprints=(both, *declared.fingerprints),
        details={**declared.details, "known_part": part},
    )


def _counts(field: str, text: str) -> Setting | None:
    """A sample count as it is shown, such as `60 examples × 8 samples`."""
    parts = [_COUNT.fullmatch(part) for part in re.split(r", | [×x] ", text)]
    if field != "sample_count" or not all(parts):
        return None
    return sample_count(**{_COUNTED[part[2]]: int(part[1].replace(",", "")) for part in parts if part})


def _named_values(field: str, text: str) -> Setting | None:
    """`window=1024, stride=512`, if each name is a known part of the field."""
    values = named_texts(text)
    if values and all(field in settings_from({name: value}) for name, value in values.items()):
        return settings_from(values)[field]
    return None


def check_field(name: str, known: tuple[str, ...] = FIELDS, *, where: str = "") -> None:
    if name not in known:
        raise EvalcoreError(f"{where}{name!r} is not a field. The fields are {', '.join(known)}.")


def new_declaration(
    settings: Mapping[str, SettingLike],
    *,
    dataset: str | None = None,
    metric: str | None = None,
    whole_experiment: bool = False,
    author: str | None = None,
) -> DeclarationDocument:
    if not settings:
        raise EvalcoreError("There is nothing to declare: give a field, such as the tokenizer.")
    return DeclarationDocument(
        format=FORMAT,
        settings={
            field: StoredSetting.of(declared_setting(field, value)) for field, value in settings.items()
        },
        dataset=dataset,
        metric=metric,
        author=author or current_user(),
        batch=new_id(),
        whole_experiment=whole_experiment,
    )


def withdrawal(batch: str, *, author: str | None = None) -> DeclarationDocument:
    """What undoes a declaration. Nothing is removed, as a catalog sees at once only what is added."""
    return DeclarationDocument(format=FORMAT, settings={}, author=author or current_user(), undoes=batch)


def in_force(documents: Mapping[str, DeclarationDocument]) -> dict[str, DeclarationDocument]:
    """Those that were not undone, by batch, in the order in which they apply: a run's own come last."""
    undone = {document.undoes for document in documents.values()}
    ordered = sorted(documents.items(), key=lambda item: not item[1].whole_experiment)
    found = {document.batch or identifier: document for identifier, document in ordered if document.settings}
    return {batch: document for batch, document in found.items() if batch not in undone}


def check_effect(runs: Sequence[Run], declaration: DeclarationDocument) -> None:
    """Refuse a declaration unless every field would take effect in every run."""
    for run in runs:
        covered = _covered(run, declaration)
        for field in declaration.settings:
            _check_open(field, covered, run.name)


def write_declaration(run_ids: Sequence[str], declaration: DeclarationDocument, address: Address) -> None:
    with connected(address) as client:
        writer = Writer(client, address)
        for stored in list(map(writer.existing, run_ids)):
            writer.add_document(stored, DECLARATION, declaration)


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
        if field not in FIELDS
        or field in (*protocol_fields(result), *condition_fields(result))
        or (field in ("tokenizer", "masking", "context") and is_loss(result.metric))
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
