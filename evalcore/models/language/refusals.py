"""Models that cannot be scored or sampled from, each refused with its cause."""

import re
from collections.abc import Iterable
from typing import Any

from evalcore.errors import EvalcoreError
from evalcore.models.loading import require_transformers

# Such a checkpoint often loads as a language model, with a head that it was never trained with.
_OTHER_TASKS = {
    "a masked language model": r"For(MaskedLM|PreTraining)$",
    "a classifier": r"For(\w*Classification|MultipleChoice|NextSentencePrediction)$",
    "a model that finds answers in a text": r"ForQuestionAnswering",
}
_OTHER_INPUTS = {
    "a vision model": ("pixel_values", "vision_config", "image_size", "num_channels"),
    "a speech model": ("input_features", "input_values", "audio_config", "num_mel_bins", "conv_stride"),
}


def auto_class(config: Any, name: str) -> Any:
    """The class of transformers that loads this configuration as a whole language model."""
    transformers = require_transformers()
    _refuse_other_tasks(config.architectures or (), name)
    # AutoModelForCausalLM would take BART too, and silently load its decoder alone.
    auto, known = (
        (transformers.AutoModelForSeq2SeqLM, transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING)
        if getattr(config, "is_encoder_decoder", False)
        else (transformers.AutoModelForCausalLM, transformers.MODEL_FOR_CAUSAL_LM_MAPPING)
    )
    if type(config) not in known and auto.__name__ not in getattr(config, "auto_map", ()):
        if hasattr(config, "text_config"):
            raise EvalcoreError(
                f"{name!r} is a multimodal model ({config.model_type}) that transformers does not load for "
                "text alone. Save its language model by itself, and score that."
            )
        kind = _other_input(vars(config)) or "another kind of model"
        raise _not_a_language_model(name, f"{kind} ({config.model_type})")
    quantization = getattr(config, "quantization_config", None)
    # It would otherwise skip a method that it does not know, and take the stored numbers for weights.
    if quantization and not transformers.quantizers.AutoHfQuantizer.supports_quant_method(quantization):
        raise EvalcoreError(
            f"{name!r} is quantised with {quantization_method(config)}, which transformers lacks."
        )
    return auto


def quantization_method(config: Any) -> str | None:
    """What a checkpoint was quantised with, if it was."""
    settings = getattr(config, "quantization_config", None)
    return settings.get("quant_method", "bitsandbytes") if isinstance(settings, dict) else None


def require_language_model(model: Any, name: str) -> None:
    """Refuse a model in memory that does not predict text, or that does not hold its own weights."""
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    kind = type(inner).__name__
    _refuse_other_tasks([kind], name)
    if other := _other_input([getattr(inner, "main_input_name", "")]):
        raise _not_a_language_model(name, f"{other} ({kind})")
    if not hasattr(inner, "generation_config") and inner.get_output_embeddings() is None:
        raise _not_a_language_model(name, f"a model without a language-model head ({kind})")
    for place, weights in model.named_parameters():
        # DeepSpeed's ZeRO-3, FSDP2 and tensor parallelism, and the first FSDP.
        if any(
            hasattr(weights, mark) for mark in ("ds_id", "device_mesh", "_fsdp_flattened", "_is_flat_param")
        ):
            raise EvalcoreError(
                f"The weights of {name!r} are sharded by FSDP, DeepSpeed or tensor parallelism, so this "
                "process holds only a part of them. Save the whole model, and score that folder."
            )
        if weights.is_meta:
            raise EvalcoreError(
                f"{name!r} has weights without values, such as {place!r}: they are on the meta device, as "
                "when they are offloaded or were never loaded. Load the whole model, or pass its folder."
            )


def _refuse_other_tasks(classes: Iterable[str], name: str) -> None:
    for found in classes:
        for kind, pattern in _OTHER_TASKS.items():
            if re.search(pattern, found):
                raise _not_a_language_model(name, f"{kind} ({found})")


def _other_input(names: Iterable[str]) -> str | None:
    given = set(names)
    return next((kind for kind, marks in _OTHER_INPUTS.items() if given.intersection(marks)), None)


def _not_a_language_model(name: str, kind: str) -> EvalcoreError:
    return EvalcoreError(
        f"{name!r} is {kind}, which does not predict a text's next token from text. "
        "Only causal and encoder-decoder language models can be scored or sampled from."
    )
