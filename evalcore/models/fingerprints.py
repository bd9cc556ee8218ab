"""What identifies a Hugging Face model: its tensors, each in its place, and its configuration."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

from evalcore.models.loading import loading_quietly, require_torch, require_transformers, tensor_digests
from evalcore.protocol import Scheme, digest, fingerprint

# Settings for training, for generation or for speed, which leave a forward pass as it is.
_WITHOUT_EFFECT = re.compile(
    r"^_|drop(out|_?path|_prob|_rate|$)|initializer|^init_|_token_id$|^use_cache$|^output_router|loss"
    r"|^summary_|^tie_word|implementation|^use_.*kernels?$|checkpointing|pretraining_tp"
)
# Layers of one shape, whose weights could trade places. Their names vary, but not their initials.
_ROLE = re.compile(r"(q|k|v|gate|up)_proj|query|key|value")


class ModelDigests(NamedTuple):
    """Digests of a model as it is now, whatever its path and device.

    Attributes:
        stable: To be stored. It leaves out names and defaults, which change between versions of transformers.
        exact: For a cache, where a needless miss costs only time. It has every name and setting.
    """

    stable: str
    exact: str
    by_id: Mapping[int, str]

    def of(self, tensors: Iterable[Any]) -> list[str]:
        """The digests of some of the model's own tensors, which are not hashed again."""
        return [self.by_id.get(id(tensor)) or _digests([tensor])[0] for tensor in tensors]


def model_digests(model: Any) -> ModelDigests:
    """The state holds the parameters, the buffers that are saved with them, and packed quantised weights."""
    state = {**model.state_dict(keep_vars=True), **dict(_edited_frequencies(model))}
    values = {id(value): value for value in state.values()}  # tied weights are hashed once
    by_id = dict(zip(values, _digests(list(values.values())), strict=True))
    named = {name: by_id[id(value)] for name, value in state.items() if "num_batches_tracked" not in name}
    placed = sorted({f"{_place(name)} {content}" for name, content in named.items()})
    with loading_quietly(model.config.name_or_path):
        settings = dict(_chosen_settings(model.config))
    whole = {name: value for name, value in model.config.to_dict().items() if name != "_name_or_path"}
    return ModelDigests(
        fingerprint(Scheme.MODEL, [placed, settings, sorted(_adapters(model))]),
        digest(json.dumps([named, whole], default=str)),
        {
            id(value): by_id[id(value)]
            for value in (*model.parameters(), *model.buffers())
            if id(value) in by_id
        },
    )


def _place(name: str) -> str:
    """The part of a tensor's name that survives renaming.

    >>> _place("encoder.layer.3.attention.attention.query.weight"), _place("layers.3.attention.q_proj.weight")
    ('3q', '3q')
    """
    parts = name.split(".")
    roles = [part[0] for part in parts if _ROLE.fullmatch(part)]
    return ".".join(filter(str.isdecimal, parts)) + "".join(roles)


def _digests(values: list[Any]) -> list[str]:
    parts = [list(_plain_tensors(value)) for value in values]
    found = iter(tensor_digests(tensor for tensors in parts for tensor in tensors))
    return ["+".join(next(found) for _ in tensors) for tensors in parts]


def _plain_tensors(value: Any) -> Iterator[Any]:
    """The ordinary tensors within an entry of a state, which quantisation may have packed or wrapped."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _plain_tensors(item)
    elif hasattr(value, "__tensor_flatten__"):
        yield from _plain_tensors([getattr(value, name) for name in value.__tensor_flatten__()[0]])
    elif isinstance(value, require_torch().Tensor):
        yield value.dequantize() if value.is_quantized else value


def _edited_frequencies(model: Any) -> Iterator[tuple[str, Any]]:
    """RoPE frequencies that were set by hand. Otherwise unsaved buffers follow from the configuration."""
    for name, module in model.named_modules():
        now, first = getattr(module, "inv_freq", None), getattr(module, "original_inv_freq", None)
        moves = re.search("dynamic|longrope", str(getattr(module, "rope_type", "")))
        if now is not None and first is not None and not moves and not now.equal(first.to(now)):
            yield f"{name}.inv_freq", now


def _adapters(model: Any) -> Iterator[str]:
    """Which of PEFT's adapters apply in each layer, and how strongly."""
    for name, module in model.named_modules():
        if hasattr(type(module), "adapter_layer_names"):
            active = [] if module.disable_adapters else module.active_adapters
            scaling = getattr(module, "scaling", None)
            scales = [scaling.get(adapter) for adapter in active] if isinstance(scaling, dict) else []
            yield f"{_place(name)} {active} {scales}"


def _chosen_settings(config: Any) -> Iterator[tuple[str, Any]]:
    """The settings that the configuration would not arrive at by itself.

    So one that a later version adds, with a default or derived from the others, changes nothing.
    """
    base = require_transformers().PreTrainedConfig
    general = base().to_dict()
    values = {name: value for name, value in config.to_dict().items() if name not in general}
    yield "model_type", config.model_type
    for name, value in values.items():
        if isinstance(inner := getattr(config, "__dict__", {}).get(name), base):
            yield from ((f"{name}.{key}", item) for key, item in _chosen_settings(inner))
        elif not _WITHOUT_EFFECT.search(name):
            unset: dict[str, Any] = {name: None}
            with suppress(Exception):  # each class validates in its own way; the setting is then needed
                # A copy, as configurations edit the dicts that they are given.
                others = deepcopy({key: item for key, item in values.items() if key != name})
                unset = type(config)(**others).to_dict()
            if name in unset:  # or else the class knows no such setting
                defaults = dict(_leaves(name, unset[name]))
                yield from ((key, item) for key, item in _leaves(name, value) if item != defaults.get(key))


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(f"{name}.{key}", item)
    else:
        yield name, json.loads(json.dumps(value, default=str))
