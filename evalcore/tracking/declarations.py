"""Settings that a user states afterwards. They fill in what is unknown, and never replace a measurement."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from evalcore.conditions import condition_settings, is_made_of_values, named_texts
from evalcore.errors import EvalcoreError
from evalcore.importers.setting_names import settings_from
from evalcore.protocol import Setting, SettingLike, sample_count
from evalcore.result import UNNAMED_DATASET, ResultKey
from evalcore.tracking.records import Measurement, restored_settings
from evalcore.tracking.schema import DeclarationDocument

_COUNTED = {"example": "examples", "sample": "samples", "generated": "generated", "reference": "reference"}
_COUNT = re.compile(rf"([0-9][0-9,]{{0,20}}) ({'|'.join(_COUNTED)})s?")


def declared_setting(field: str, value: SettingLike) -> Setting:
    """A value as a declared setting. Text is read as a param or a shown label is, so that they agree.

    >>> declared_setting("sample_count", 1200).label
    '1,200 examples'
    >>> declared_setting("context", "window=1024, stride=512").details
    {'stride': 512, 'window': 1024}
    """
    if isinstance(value, str | int | float) and not is_made_of_values(field, str(value)):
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
    return field not in settings or settings[field].declared


def with_declaration(measurement: Measurement, declaration: DeclarationDocument) -> Measurement:
    series = measurement.series
    if not covers(declaration, series.key):
        return measurement
    declared = {
        field: replace(setting, declared=True)
        for field, setting in restored_settings(declaration.settings).items()
    }
    protocol = _filled(series.protocol, declared, series.definition.protocol_fields)
    key = series.key
    # The series takes the dataset's name, unless it has one of its own.
    named_by_field = key.dataset in (UNNAMED_DATASET, str(series.protocol.get("dataset")))
    if "dataset" in declared and named_by_field and is_open(series.protocol, "dataset"):
        key = key._replace(dataset=declared["dataset"].label)
    conditions = _filled(measurement.conditions, declared, series.definition.condition_fields)
    return Measurement(replace(series, key=key, protocol=protocol), conditions, measurement.entry)


def _filled(
    settings: Mapping[str, Setting], declared: Mapping[str, Setting], fields: tuple[str, ...]
) -> dict[str, Setting]:
    return {**settings, **{f: declared[f] for f in fields if f in declared and is_open(settings, f)}}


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
