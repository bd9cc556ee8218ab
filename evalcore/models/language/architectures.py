"""A language model's own forward pass, which every faster path must equal, and where models differ."""

import inspect
from collections.abc import Collection, Sequence
from typing import Any

from evalcore.errors import EvalcoreError
from evalcore.models.loading import first_line, require_torch

FLOAT32_ROUNDING = 2e-4
# Changing the last token should move the first logits by rounding only: this share of what it moves its own.
CAUSALITY_TOLERANCE = 0.05
PROBE_TOKENS = [[1, 2, 3], [1, 2, 0]]


def own_logits(model: Any, tokens: Any, *, last: int | None = None, sources: Sequence[Any] = ()) -> Any:
    """The logits at the tokens' `last` positions, or at all of them. Prompt tuning puts more before them.

    Args:
        sources: What the encoder reads for each row, if the model has one.
    """
    inputs = {"input_ids": tokens}
    if sources:
        inputs = {**encoder_inputs(model, sources), "decoder_input_ids": tokens}
    fewer = {"logits_to_keep": last} if last and "logits_to_keep" in forward_arguments(model) else {}
    return model(**inputs, use_cache=False, **fewer).logits[:, -(last or tokens.shape[1]) :]


def probe_logits(model: Any) -> Any:
    """The logits of PROBE_TOKENS, which show whether the model predicts each token from those before it."""
    torch = require_torch()
    tokens, sources = torch.tensor(PROBE_TOKENS, device=model.device), [[2, 3, 1]] * 2
    try:
        logits = own_logits(model, tokens, sources=sources if is_encoder_decoder(model) else ())
        moved = (logits[0] - logits[1]).abs().amax(1)
        looks_ahead = moved[0] > CAUSALITY_TOLERANCE * moved[2]
    except Exception as error:  # each architecture fails in its own way
        raise EvalcoreError(
            f"This {type(model).__name__} gives no logits for a text's next tokens, as a language model with "
            f"its head does: {first_line(error)}"
        ) from error
    if looks_ahead:
        raise EvalcoreError(
            "This model looks at later tokens, as masked language models do, so it cannot predict them."
        )
    return logits


def is_encoder_decoder(model: Any) -> bool:
    """Whether an encoder reads the prompt, as in T5 and BART."""
    return bool(getattr(model.config, "is_encoder_decoder", False))


def encoder_inputs(model: Any, sources: Sequence[Any]) -> dict[str, Any]:
    """Rows of tokens, padded on the right, with their mask."""
    torch = require_torch()
    rows, pad = [torch.tensor(row, dtype=torch.int64) for row in sources], torch.nn.utils.rnn.pad_sequence
    filler = getattr(model.config, "pad_token_id", None) or 0
    return {
        "input_ids": pad(rows, batch_first=True, padding_value=filler).to(model.device),
        "attention_mask": pad(list(map(torch.ones_like, rows)), batch_first=True).to(model.device),
    }


def decoder_start(model: Any) -> int:
    """The token with which an encoder-decoder model starts to write."""
    for name in ("decoder_start_token_id", "bos_token_id"):
        for config in (model.config, model.generation_config):
            if (token := getattr(config, name, None)) is not None:
                return int(token)
    raise EvalcoreError("This encoder-decoder model's configuration has no decoder_start_token_id.")


def text_config(model: Any) -> Any:
    """The configuration of the part that writes text."""
    return model.config.get_text_config(decoder=True)


def forward_arguments(model: Any) -> Collection[str]:
    """What the network takes. PEFT's and torch.compile's wrappers pass everything on to it."""
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    return inspect.signature(getattr(inner, "_orig_mod", inner).forward).parameters


def virtual_tokens(model: Any) -> int:
    """How many positions prompt tuning or prefix tuning takes up before the text."""
    return getattr(getattr(model, "active_peft_config", None), "num_virtual_tokens", None) or 0


def length_thresholds(model: Any) -> list[int]:
    """The lengths beyond which LongRoPE moves every position of a batch, even if only by its padding."""
    rope = getattr(text_config(model), "rope_parameters", None) or {}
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
