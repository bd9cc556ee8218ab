"""Settings as people state them: in params, in a table's columns, in a declaration or in `protocol=`."""

import math
import numbers
import re
from collections.abc import Mapping
from dataclasses import replace

from evalcore.errors import EvalcoreError
from evalcore.inputs.tables.cells import CellError, header_key, readings, whole_number
from evalcore.protocol import (
    FIELDS,
    SAMPLING_SYNONYMS,
    Scheme,
    Setting,
    SettingLike,
    condition_settings,
    fingerprint,
    is_made_of_values,
    named_texts,
    sample_count,
)

#: For each field, the parts that people record and their spellings. A part named as its field stands alone.
_PARTS = {
    "dataset": {"dataset": "dataset_name eval_dataset data task task_name benchmark"},
    "tokenizer": {"tokenizer": "tokeniser tokenizer_name tokenizer_id tokenizer_name_or_path"},
    "masking": {"masking": "mask loss_mask loss_masking mask_policy scored_tokens"},
    "context": {
        "context": "",
        "window": "window_size context_length context_window ctx_len max_length max_seq_len "
        "max_seq_length seq_len seq_length sequence_length block_size",
        "stride": "",
        "bos": "add_bos add_bos_token",
    },
    "sample_count": {
        "examples": "n sample_count sample_size samples n_samples num_samples n_examples num_examples "
        "eval_samples num_eval_samples max_eval_samples n_prompts num_prompts",
        "samples": "samples_per_prompt samples_a_prompt num_return_sequences",
        "generated": "n_generated num_generated n_images num_images",
        "reference": "n_reference num_reference n_real num_real",
    },
    "extractor": {"extractor": "feature_extractor fid_extractor feature_model"},
    "preprocessing": {"preprocessing": "preprocess resize resizer"},
    "reference": {"reference": "reference_set reference_dataset real_dataset"},
    "scorer": {
        "scorer": "grader judge judge_model metric_version evaluator",
        "rubric": "",
        "rubric_version": "rubric_id rubric_name",
        "judge_version": "grader_version scorer_version judge_prompt judge_prompt_version",
    },
    "model": {"model": "model_name model_id model_name_or_path"},
    "prompt": {
        "prompt": "prompt_template prompt_version template",
        "system": "system_prompt",
        "shots": "n_shot n_shots num_shots num_fewshot fewshot",
    },
    "sampling": {"sampling": "decoding sampler", "top_p": "", "top_k": "", **SAMPLING_SYNONYMS},
    "retrieval": {"retrieval": "retriever"},
}
_PART_BY_KEY = {
    header_key(spelling): (field, part)
    for field, parts in _PARTS.items()
    for part, others in parts.items()
    for spelling in (others if field == "sample_count" and part != "examples" else f"{part} {others}").split()
}
_COUNTED = {"example": "examples", "sample": "samples", "generated": "generated", "reference": "reference"}
_COUNT = re.compile(rf"([0-9][0-9,]{{0,20}}) ({'|'.join(_COUNTED)})s?")


def field_named(name: str) -> str | None:
    """The protocol field or condition that a parameter or column of this name records, if any."""
    return _PART_BY_KEY.get(header_key(name), (None,))[0]


def settings_from(values: Mapping[str, str]) -> dict[str, Setting]:
    """The settings that these parameters record, by field. Other names, and empty values, are passed over.

    >>> found = settings_from({"Max length": "1,024", "N": "1,200", "lr": "0.1"})
    >>> {field: setting.label for field, setting in found.items()}
    {'context': 'window=1024', 'sample_count': '1,200 examples'}
    >>> [setting.label for setting in settings_from({"prompt_version": "1.10", "temp": "1,10"}).values()]
    ['1.10', 'temperature=1.1']
    """
    found: dict[str, dict[str, str | float]] = {}
    for name, text in values.items():
        if header_key(name) in _PART_BY_KEY and text.strip():
            field, part = _PART_BY_KEY[header_key(name)]
            found.setdefault(field, {}).setdefault(part, _value(text.strip(), field, part))
    return {field: _setting(field, parts) for field, parts in found.items()}


def _value(text: str, field: str, part: str) -> str | float:
    """A name stays text, as version 1.10 is not version 1.1."""
    if (part in (field, "system") and field != "context") or field == "scorer":
        return text
    if field in ("sample_count", "context") or part in ("shots", "top_k", "max_new_tokens"):
        try:
            return int(whole_number(text))
        except CellError:
            return text
    found = readings(text)
    value = found.get(".", found.get(",", math.nan))
    return value if math.isfinite(value) else text


def _setting(field: str, parts: dict[str, str | float]) -> Setting:
    if field == "sample_count":
        counts = {part: parts[part] for part in _PARTS[field] if part in parts}
        return sample_count(**{part: n if isinstance(n, int) else str(n) for part, n in counts.items()})
    return condition_settings(**{field: parts[field] if list(parts) == [field] else parts})[field]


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
        if isinstance(value, Mapping) and "unknown" in value:
            setting = replace(setting, details={})  # There, that key would say that the field is not known.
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


def protocol_settings(protocol: Mapping[str, SettingLike] | None) -> dict[str, Setting]:
    """What a metric was given as `protocol=`, read as a declaration is.

    A field of the user's own is recorded with the value, so no later declaration replaces it.

    >>> protocol_settings({"rubric_version": 2.0})["rubric_version"].label
    '2'
    """
    if protocol is None:
        return {}
    if not isinstance(protocol, Mapping):
        raise EvalcoreError(
            f'protocol is a dict, such as {{"rubric_version": 2}}, but got a {type(protocol).__name__}.'
        )
    settings = {}
    for name, value in protocol.items():
        if not isinstance(name, str) or not name or name != name.strip() or not name.isprintable():
            raise EvalcoreError(
                f"A protocol field's name is text with no space at its ends, but got {name!r}."
            )
        if value is None or (isinstance(value, numbers.Real) and math.isnan(value)):
            raise EvalcoreError(f"The protocol field {name} is {value}. Leave out a field that is not known.")
        try:
            settings[name] = replace(declared_setting(name, value), declared=name in FIELDS)
        except EvalcoreError as error:
            raise EvalcoreError(f"The protocol field {name} cannot be used. {error}") from None
    return settings


def is_open(settings: Mapping[str, Setting], field: str) -> bool:
    """Whether a field may be declared: it is unknown, or was only declared before."""
    return field not in settings or settings[field].declared or bool(settings[field].doubt)


def filled(
    settings: Mapping[str, Setting], declared: Mapping[str, Setting], fields: tuple[str, ...]
) -> dict[str, Setting]:
    """The settings, with those of the declared `fields` that were open."""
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
