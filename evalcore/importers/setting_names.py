"""What the names that people give to settings mean."""

import math
from collections.abc import Mapping

from evalcore.conditions import SAMPLING_SYNONYMS, condition_settings
from evalcore.inputs.cells import CellError, header_key, readings, whole_number
from evalcore.protocol import Setting, sample_count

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
    "scorer": {"scorer": "grader judge judge_model metric_version evaluator", "rubric": ""},
    "model": {"model": "model_name model_id model_name_or_path"},
    "prompt": {
        "prompt": "prompt_template prompt_version template",
        "system": "system_prompt",
        "shots": "n_shot n_shots num_shots num_fewshot fewshot",
    },
    "sampling": {
        "sampling": "decoding sampler",
        "top_p": "",
        "top_k": "",
        **SAMPLING_SYNONYMS,
    },
    "retrieval": {"retrieval": "retriever"},
}
_PART_BY_KEY = {
    header_key(spelling): (field, part)
    for field, parts in _PARTS.items()
    for part, others in parts.items()
    for spelling in (others if field == "sample_count" and part != "examples" else f"{part} {others}").split()
}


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
    if part in (field, "rubric", "system") and field != "context":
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
