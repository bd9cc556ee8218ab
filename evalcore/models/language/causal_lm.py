"""A causal language model, by name or in memory, with the `model` condition that identifies it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from evalcore.errors import EvalcoreError, require_known
from evalcore.models.fingerprints import model_digests
from evalcore.models.language.architectures import virtual_tokens
from evalcore.models.loading import (
    DTYPES,
    choose_device,
    loading_quietly,
    model_source,
    require_transformers,
    require_weights,
)
from evalcore.protocol import Scheme, Setting, digest, fingerprint, fingerprint_set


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
        config = self.model.config.get_text_config()
        limits = (getattr(config, name, None) for name in ("n_positions", "max_position_embeddings", "n_ctx"))
        return next(
            (int(limit) - virtual_tokens(self.model) for limit in limits if limit and limit > 0), None
        )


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
    """Load a causal language model from the Hugging Face hub or from a folder.

    Weights are read from safetensors files only, so nothing is unpickled.

    Args:
        dtype: One of DTYPES. "auto" is the type that the weights were saved in.
        trust_remote_code: Whether Python files that come with the model may run.
    """
    source = model_source(name_or_folder)
    if dtype not in DTYPES:
        raise EvalcoreError(f"dtype is one of {', '.join(DTYPES)}, but got {dtype!r}.")
    transformers = require_transformers()
    target = choose_device(device)
    options = {"revision": revision, "trust_remote_code": trust_remote_code}
    with loading_quietly(source):
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            source, dtype=dtype, use_safetensors=True, output_loading_info=True, **options
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
    require_weights(source, report["missing_keys"], kind="a causal language model")
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise EvalcoreError(f"{source!r} has no tokenizer. Save one there with tokenizer.save_pretrained.")
    name = Path(source).resolve().name if Path(source).is_dir() else source
    lm = identified(model, tokenizer, name=f"{name}@{revision}" if revision else name, from_files=True)
    model.to(target).eval()
    return lm


def identified(model: Any, tokenizer: Any, *, name: str, from_files: bool = False) -> CausalLM:
    """A model with its `model` condition, fingerprinted as it is loaded, with its own chat template."""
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


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """Switch dropout off, and leave a model that is being trained as it was."""
    training = [module for module in model.modules() if module.training]
    model.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True
