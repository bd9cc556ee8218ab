"""What the names that people give to metrics and settings mean."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from evalcore.inputs.cells import CellError, header_key, whole_number
from evalcore.protocol import Setting, sample_count
from evalcore.result import Direction, Estimator, Metric

_GENERATION = ("prompt", "sampling", "retrieval")
_LOWER, _HIGHER, _NONE = Direction.LOWER, Direction.HIGHER, Direction.NONE

_UNKNOWN = Metric("", "", _NONE, conditions=_GENERATION)
_SHARE = Metric("", "", _HIGHER, Estimator.RATE, conditions=_GENERATION, share=True)
_BY_TOKEN = Metric("", "", _LOWER, Estimator.EXP_RATIO, protocol=("tokenizer", "masking", "context"))
_BY_TEXT = replace(_BY_TOKEN, protocol=("masking", "context"))
_BY_FEATURES = Metric(
    "", "", _HIGHER, protocol=("extractor", "preprocessing", "reference"), conditions=("prompt", "sampling")
)

#: Metrics that evalcore also computes, under its names for them: (name, label, kind, other spellings).
_OWN_METRICS = (
    ("perplexity", "Perplexity", _BY_TOKEN, "ppl token_perplexity token_ppl"),
    ("word_perplexity", "Word perplexity", _BY_TEXT, "word_ppl"),
    ("byte_perplexity", "Byte perplexity", _BY_TEXT, "byte_ppl"),
    ("bits_per_byte", "Bits per byte", replace(_BY_TEXT, estimator=Estimator.RATIO), "bpb"),
    ("two_cwc", "2CWC", replace(_UNKNOWN, protocol=("masking",), conditions=()), "2cwc"),
    ("fid", "FID", replace(_BY_FEATURES, direction=_LOWER), "fid_score frechet_inception_distance"),
    ("kid", "KID", replace(_BY_FEATURES, direction=_LOWER, unbiased_in_n=True), "kid_mean"),
    ("prdc_precision", "Precision", replace(_BY_FEATURES, share=True), ""),
    ("prdc_recall", "Recall", replace(_BY_FEATURES, share=True), ""),
    ("prdc_density", "Density", replace(_BY_FEATURES, direction=_NONE), ""),
    ("prdc_coverage", "Coverage", replace(_BY_FEATURES, share=True), ""),
    ("vendi", "Vendi", replace(_BY_FEATURES, protocol=("extractor", "preprocessing")), "vendi_score"),
)
_OWN_BY_KEY = {
    header_key(spelling): replace(kind, name=name, label=label)
    for name, label, kind, others in _OWN_METRICS
    for spelling in (name, *others.split())
}
#: Other metrics keep their names, and are told by the words in them. The first that matches decides.
_KINDS = (
    (r"std|stderr|var|diff|delta|gap|count|weight|scale|steps|grad", _UNKNOWN),
    (r"(word|byte)_(perplexity|ppl)", _BY_TEXT),
    (r"bits_per_byte|bpb", _OWN_BY_KEY["bitsperbyte"]),
    (r"perplexity|ppl", _BY_TOKEN),
    (r"fid|kid", _OWN_BY_KEY["fid"]),
    (r"acc|accuracy|exact_match|em|mc[12]|pass_at_[0-9]+", _SHARE),
    (r"loss|nll|mse|rmse|mae|wer|cer|ter|ece|brier|error_rate", replace(_UNKNOWN, direction=_LOWER)),
    (
        r"f1|mcc|auc|auroc|precision|recall|(sacre)?bleu[1-4]?|chrf|rouge[12l]?(sum)?|meteor|ndcg|mrr",
        replace(_UNKNOWN, direction=_HIGHER),
    ),
    (r"rate", replace(_SHARE, direction=_NONE)),
)
_LABELS = {"acc": "Accuracy", "acc_norm": "Accuracy, length-normalised", "exact_match": "Exact match"}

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
        "temperature": "temp",
        "top_p": "",
        "top_k": "",
        "max_new_tokens": "max_tokens",
        "guidance_scale": "cfg_scale",
    },
    "retrieval": {"retrieval": "retriever"},
}
_PART_BY_KEY = {
    header_key(spelling): (field, part)
    for field, parts in _PARTS.items()
    for part, others in parts.items()
    for spelling in (others if field == "sample_count" and part != "examples" else f"{part} {others}").split()
}


def metric_named(name: str, direction: Direction | None = None) -> Metric:
    """The declaration that a metric's name implies. An unknown metric has no direction, unless one is given.

    >>> metric_named("PPL").name, metric_named("Pass@10").name, metric_named("zing").direction.value
    ('perplexity', 'pass_at_10', 'none')
    """
    metric = _declaration(name.strip())
    return metric if direction is None else replace(metric, direction=direction)


def metric_as_spelled(name: str, direction: Direction | None = None) -> Metric:
    """As `metric_named`, for a program's name for a metric, whose case its users know it by.

    >>> metric_as_spelled("rougeL").name
    'rougeL'
    """
    metric = metric_named(name, direction)
    return replace(metric, name=name) if metric.name == name.casefold() else metric


def field_named(name: str) -> str | None:
    """The protocol field or condition that a parameter or column of this name records, if any."""
    return _PART_BY_KEY.get(header_key(name), (None,))[0]


def settings_from(values: Mapping[str, str]) -> dict[str, Setting]:
    """The settings that these parameters record, by field. Other names, and empty values, are passed over.

    >>> found = settings_from({"Max length": "1024", "N": "1,200", "lr": "0.1"})
    >>> {field: setting.label for field, setting in found.items()}
    {'context': 'window=1024', 'sample_count': '1,200 examples'}
    """
    found: dict[str, dict[str, str | float]] = {}
    for name, text in values.items():
        if header_key(name) in _PART_BY_KEY and text.strip():
            field, part = _PART_BY_KEY[header_key(name)]
            found.setdefault(field, {}).setdefault(
                part, _value(text.strip(), counted=field == "sample_count")
            )
    return {field: _setting(field, parts) for field, parts in found.items()}


@lru_cache(maxsize=4096)
def _declaration(name: str) -> Metric:
    key = header_key(name)
    if key in _OWN_BY_KEY:
        return _OWN_BY_KEY[key]
    if k := re.fullmatch(r"pass(?:at)?([0-9]+)", key):
        return replace(_SHARE, name=f"pass_at_{k[1]}", label=f"pass@{k[1]}", unbiased_in_n=True)
    if k := re.fullmatch(r"(?:acc|accuracy)?top([0-9]+)(?:acc|accuracy)?", key):
        return replace(_SHARE, name=f"top_{k[1]}_accuracy", label=f"Top-{k[1]} accuracy")
    plain = re.sub(r"[\s_-]+", "_", name.casefold())
    words = re.sub(r"[\W_]+", "_", plain.replace("@", "_at_"))
    kind = next((kind for pattern, kind in _KINDS if re.search(f"(^|_)({pattern})(_|$)", words)), _UNKNOWN)
    return replace(kind, name=plain, label=_LABELS.get(plain, "Accuracy" if plain == "accuracy" else name))


def _value(text: str, *, counted: bool) -> str | float:
    """Numbers as numbers, so that 1024 and 1024.0 are one value."""
    if counted:
        try:
            return int(whole_number(text))
        except CellError:
            return text
    return float(text) if re.fullmatch(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?", text) else text


def _setting(field: str, parts: dict[str, str | float]) -> Setting:
    if field == "sample_count":
        counts = {part: parts[part] for part in _PARTS[field] if part in parts}
        return sample_count(**{part: n if isinstance(n, int) else str(n) for part, n in counts.items()})
    return Setting.of(parts[field] if list(parts) == [field] else parts)
