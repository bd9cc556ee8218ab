"""A reference model, which reads the same windows so that a model's predictions can be set beside its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evalcore.errors import EvalcoreError
from evalcore.metrics.likelihood.ranks import Divergence, Ranks, start_ranking
from evalcore.metrics.likelihood.tokenizers import describe_tokenizer, encode_texts
from evalcore.models.language.architectures import is_encoder_decoder
from evalcore.models.language.causal_lm import CausalLM, as_causal_lm, load_causal_lm
from evalcore.models.language.forward import Logits
from evalcore.models.loading import require_torch
from evalcore.protocol import Scheme, Setting

CPU_BLOCK_VALUES = 1 << 18
DEVICE_BLOCK_VALUES = 1 << 24


def as_reference(against: Any, lm: CausalLM, texts: Sequence[str], *, trust_remote_code: bool) -> CausalLM:
    """The reference for `lm`. A named one is loaded in float32, and one in memory shares its tokenizer."""
    if isinstance(against, str | Path):
        against = load_causal_lm(against, device=str(lm.model.device), trust_remote_code=trust_remote_code)
    elif not isinstance(against, CausalLM):
        if not hasattr(against, "parameters"):
            raise EvalcoreError("against is a hub name, a folder, or a Hugging Face model.")
        against = as_causal_lm(against, lm.tokenizer, {})
    reference: CausalLM = against
    if is_encoder_decoder(lm.model) != is_encoder_decoder(reference.model):
        raise EvalcoreError(
            f"Of {lm.setting} and its reference {reference.setting}, only one is an encoder-decoder model, "
            "so they cannot read the same tokens."
        )
    if not _same_tokens(lm.tokenizer, reference.tokenizer, texts):
        raise EvalcoreError(
            f"{lm.setting} and its reference {reference.setting} have different tokenizers, so their "
            "predictions are not about the same tokens. Score each alone, and compare their bits per byte."
        )
    return reference


def reference_setting(reference: CausalLM) -> Setting:
    """The `reference` field. A fingerprint of content is left out, as there it would prove the dataset."""
    own = tuple(entry for entry in reference.setting.fingerprints if not entry.startswith(Scheme.CONTENT))
    return replace(reference.setting, fingerprints=own)


def _same_tokens(first: Any, second: Any, texts: Sequence[str]) -> bool:
    """Whether two tokenizers are one, but for tokens that were added at the end, as for padding."""
    ours, theirs = (describe_tokenizer(tokenizer) for tokenizer in (first, second))
    if ours and theirs and ours.setting.fingerprints == theirs.setting.fingerprints:
        return True
    smaller, larger = sorted((first, second), key=len)
    shared, whole = smaller.get_vocab().items(), larger.get_vocab().items()
    if not (shared <= whole and whole - shared <= larger.get_added_vocab().items()):
        return False
    pairs = zip(encode_texts(first, texts), encode_texts(second, texts), strict=True)
    return all(np.array_equal(one.tokens, other.tokens) for one, other in pairs)


class Comparer:
    """Sets a model's logits beside the reference's, as both arrive in pieces of their own sizes."""

    def __init__(self, reference: Iterable[Logits]) -> None:
        self._pieces = iter(reference)
        self._piece: Logits | None = None
        self._used = 0
        self._ranks: list[Callable[[], Ranks]] = []
        self._blocks: list[Any] = []

    def add(self, own: Logits) -> None:
        """Compare the model's next rows. Neither side's logits are kept."""
        on_cpu = isinstance(own.scores, np.ndarray) or own.scores.device.type == "cpu"
        step = max((CPU_BLOCK_VALUES if on_cpu else DEVICE_BLOCK_VALUES) // own.scores.shape[-1], 1)
        done = 0
        while done < len(own.targets):
            if self._piece is None:
                self._piece, self._used = next(self._pieces), 0
                self._ranks.append(start_ranking(*self._piece))
            count = min(step, len(own.targets) - done, len(self._piece.targets) - self._used)
            self._blocks.append(_compare(self._piece.rows(self._used, count), own.rows(done, count)))
            done, self._used = done + count, self._used + count
            if self._used == len(self._piece.targets):
                self._piece = None

    def wait(self) -> Divergence:
        try:
            nll = Ranks.concat([ranks() for ranks in self._ranks]).nll
        except EvalcoreError as error:
            raise EvalcoreError(f"The reference model fails. {error}") from error
        kl, agreement = require_torch().cat(self._blocks, dim=1).cpu().double().numpy()
        return Divergence(np.maximum(kl, 0.0), agreement, nll)


def _compare(reference: Any, model: Any) -> Any:
    """Each row's KL(reference ‖ model), and the share of the tokens that top either side that top both.

    Columns that only pad the wider vocabulary are left out, and the rest is normalised without them.
    """
    torch, width = require_torch(), min(reference.shape[1], model.shape[1])
    # A divergence is a small difference of large logarithms. Apple's GPUs have no float64.
    dtype = torch.float32 if model.device.type == "mps" else torch.float64
    sides = reference[:, :width].to(model.device), model[:, :width]
    first, second = (side == side.amax(1, keepdim=True) for side in sides)
    agreement = (first & second).count_nonzero(1).to(dtype) / (first | second).count_nonzero(1)
    expected, found = (side.log_softmax(1, dtype=dtype) for side in sides)
    terms = torch.sub(expected, found, out=found).mul_(expected.exp_())
    # 0 × ∞, where the reference rules a token out. NaN in the logits is refused when they are ranked.
    return torch.stack([terms.nansum(1), agreement])
