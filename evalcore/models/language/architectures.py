"""A language model's own forward pass, which every faster path must equal, and where models differ."""

import inspect
from collections.abc import Collection
from typing import Any

from evalcore.models.loading import require_torch

FLOAT32_ROUNDING = 2e-4


def own_logits(model: Any, tokens: Any, *, last: int | None = None) -> Any:
    """The logits at the tokens' `last` positions, or at all of them. Prompt tuning puts more before them."""
    fewer = {"logits_to_keep": last} if last and "logits_to_keep" in forward_arguments(model) else {}
    return model(input_ids=tokens, use_cache=False, **fewer).logits[:, -(last or tokens.shape[1]) :]


def forward_arguments(model: Any) -> Collection[str]:
    """What the network takes. PEFT's and torch.compile's wrappers pass everything on to it."""
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    return inspect.signature(getattr(inner, "_orig_mod", inner).forward).parameters


def virtual_tokens(model: Any) -> int:
    """How many positions prompt tuning or prefix tuning takes up before the text."""
    return getattr(getattr(model, "active_peft_config", None), "num_virtual_tokens", None) or 0


def length_thresholds(model: Any) -> list[int]:
    """The lengths beyond which LongRoPE moves every position of a batch, even if only by its padding."""
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    kinds = [rope, *(entry for entry in rope.values() if isinstance(entry, dict))]
    return sorted(
        kind["original_max_position_embeddings"] - virtual_tokens(model)
        for kind in kinds
        if kind.get("rope_type") == "longrope" and "original_max_position_embeddings" in kind
    )


def rounding(model: Any) -> float:
    """The relative difference that another order of the same sums can make to the model's outputs."""
    torch = require_torch()
    kind = model.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else model.dtype
    # An accelerator may multiply float32 as TF32, which has the precision of float16.
    coarsest = max(torch.finfo(dtype).eps, 0 if kind == "cpu" else torch.finfo(torch.float16).eps)
    return float(max(FLOAT32_ROUNDING, 8 * coarsest))
