"""A causal or encoder-decoder language model, by name or in memory, with its `model` condition."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from evalcore.errors import EvalcoreError, require_known
from evalcore.models.fingerprints import model_digests
from evalcore.models.language.architectures import is_encoder_decoder, text_config, virtual_tokens
from evalcore.models.language.checkpoints import read_checkpoint
from evalcore.models.language.refusals import require_language_model
from evalcore.models.loading import DTYPES, choose_device, loading_quietly, model_source, require_torch
from evalcore.protocol import Scheme, Setting, digest, fingerprint, fingerprint_set

# What configurations call the most tokens that a model can read.
_LIMITS = ("n_positions", "max_position_embeddings", "n_ctx", "max_seq_len")
_MIXED_PRECISION = {"forward", "_original_forward"}


class LoadOptions(TypedDict, total=False):
    """The keyword arguments of `load_causal_lm`."""

    revision: str | None
    device: str | None
    dtype: str
    trust_remote_code: bool


class CausalLM(NamedTuple):
    """A model on its device, its tokenizer, and the `model` condition that names it.

    Attributes:
        cache_key: Names all that decides its outputs. None for a model that was made or changed in memory,
            where hooks and adapters cannot be seen.
    """

    model: Any
    tokenizer: Any
    setting: Setting
    cache_key: str | None

    @property
    def longest_context(self) -> int | None:
        """The most tokens that the model can read at once, if its configuration says."""
        config = text_config(self.model)
        limits = (getattr(config, name, None) for name in _LIMITS)
        return next(
            (int(limit) - virtual_tokens(self.model) for limit in limits if limit and limit > 0), None
        )

    def longest_prompt(self, new_tokens: int) -> float:
        """The most tokens of a prompt that leave room for the new ones. An encoder has room of its own."""
        longest = self.longest_context or math.inf
        if is_encoder_decoder(self.model):
            return longest if new_tokens < longest else 0
        return longest - new_tokens


def as_causal_lm(model: Any, tokenizer: Any, options: LoadOptions) -> CausalLM:
    """A hub name, a folder, or a Hugging Face model with its tokenizer."""
    require_known(options, LoadOptions)
    if isinstance(model, str | Path):
        model = load_causal_lm(model, **options)
    elif options:
        raise EvalcoreError(
            f"{min(options)} says how to load a model by name, but this one is loaded already."
        )
    if isinstance(model, CausalLM):
        return model if tokenizer is None else model._replace(tokenizer=tokenizer, cache_key=None)
    model = _unwrapped(model)
    if not hasattr(model, "get_output_embeddings") or not hasattr(tokenizer, "get_vocab"):
        raise EvalcoreError("model is a hub name, a folder, or a Hugging Face model with its tokenizer=.")
    return identified(model, tokenizer, name=model.config.name_or_path or type(model).__name__)


def load_causal_lm(
    name_or_folder: str | Path,
    *,
    revision: str | None = None,
    device: str | None = None,
    dtype: str = "float32",
    trust_remote_code: bool = False,
) -> CausalLM:
    """Load a language model, or a PEFT adapter with its base, from the Hugging Face hub or from a folder.

    Weights are read from safetensors files only, so nothing is unpickled.

    Args:
        dtype: One of DTYPES. "auto" is the type that the weights were saved in.
        trust_remote_code: Whether Python files that come with the model may run.
    """
    source = model_source(name_or_folder)
    if dtype not in DTYPES:
        raise EvalcoreError(f"dtype is one of {', '.join(DTYPES)}, but got {dtype!r}.")
    target = choose_device(device)
    # An adapter's layers start out random, which must not move the generator of a training run.
    with require_torch().random.fork_rng(devices=[]):
        model, tokenizer = read_checkpoint(source, revision=revision, dtype=dtype, trust=trust_remote_code)
    name = Path(source).resolve().name if Path(source).is_dir() else source
    lm = identified(model, tokenizer, name=f"{name}@{revision}" if revision else name, from_files=True)
    with loading_quietly(source):
        model.to(target).eval()
    return lm


def identified(model: Any, tokenizer: Any, *, name: str, from_files: bool = False) -> CausalLM:
    """A model with its `model` condition, fingerprinted as it is loaded, with its own chat template."""
    model = _unwrapped(model)
    require_language_model(model, name)
    digests = model_digests(model)
    template = getattr(tokenizer, "chat_template", None)
    templates = [digest(json.dumps(template, sort_keys=True))] if template else []
    fingerprints = (
        fingerprint(Scheme.MODEL, [digests.stable, templates]),
        fingerprint_set(Scheme.CONTENT, [*digests.of(model.parameters()), *templates]),
    )
    dtype = str(model.dtype).removeprefix("torch.")
    details = {"dtype": dtype, "parameters": sum(weights.numel() for weights in model.parameters())}
    label = name if dtype == "float32" else f"{name} ({dtype})"
    cache_key = digest(f"{fingerprints[0]} {digests.exact}") if from_files else None
    return CausalLM(model, tokenizer, Setting(label, fingerprints, details), cache_key)


def _unwrapped(model: Any) -> Any:
    """The model within torch.compile's wrapper and those for parallel training, which hold it as `module`."""
    children = getattr(model, "_modules", {})
    inner = next((children[name] for name in ("_orig_mod", "module") if name in children), None)
    return model if inner is None else _unwrapped(inner)


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """Run a model as its saved checkpoint would run, and leave one that is being trained as it was.

    So there is no dropout, no compilation, and none of the mixed precision that accelerate wraps it in.
    """
    torch, device, was_training = require_torch(), model.device, model.training
    modes = [(module, module.training) for module in model.modules()]
    wrapped = [
        (module, module.forward) for module in model.modules() if vars(module).keys() >= _MIXED_PRECISION
    ]
    # Dynamic RoPE remembers the longest text that it has seen.
    rope = [module for module in model.modules() if hasattr(module, "max_seq_len_cached")]
    states = [(state, dict(state)) for module in rope for state in (vars(module), module._buffers)]
    generators = (
        {"devices": []} if device.type == "cpu" else {"devices": [device], "device_type": device.type}
    )
    try:
        model.eval()
        for module, _ in wrapped:
            module.forward = module._original_forward
        with torch.random.fork_rng(**generators), torch.compiler.set_stance("force_eager"):
            yield
    finally:
        for state, before in states:
            state.update(before)
        for module, forward in wrapped:
            module.forward = forward
        model.train(was_training)
        for module, training in modes:
            module.training = training
