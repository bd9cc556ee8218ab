"""Loading torch and Hugging Face models, with errors that say what to do."""

from __future__ import annotations

import importlib
import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from evalcore.errors import EvalcoreError
from evalcore.protocol import Scheme, Setting, digest, fingerprint_set

DTYPES = ("float32", "bfloat16", "float16", "auto")


class CausalLM(NamedTuple):
    """A model in evaluation mode on its device, its tokenizer, and the `model` condition that names it."""

    model: Any
    tokenizer: Any
    setting: Setting


def require_torch() -> Any:
    """The torch module, or an error that names the extra to install."""
    return _require("torch")


def require_transformers() -> Any:
    """The transformers module, or an error that names the extra to install."""
    require_torch()
    return _require("transformers")


def choose_device(name: str | None = None) -> Any:
    """The torch device called `name`. None or "auto" takes an accelerator if there is one.

    Under torchrun, an accelerator named without an index is this process's own.
    """
    torch = require_torch()
    if name in (None, "auto"):
        name = str(torch.accelerator.current_accelerator()) if torch.accelerator.is_available() else "cpu"
    try:
        device = torch.device(name)
        if device.type != "cpu" and device.index is None and "LOCAL_RANK" in os.environ:
            count = max(torch.accelerator.device_count(), 1)
            device = torch.device(device.type, int(os.environ["LOCAL_RANK"]) % count)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise EvalcoreError(
            f"The device {name!r} cannot be used ({_first_line(error)}). Try cpu, cuda, cuda:1 or mps."
        ) from error
    return device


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
    if missing := sorted(report["missing_keys"]):
        raise EvalcoreError(
            f"{source!r} lacks {len(missing)} of a causal language model's weights, such as {missing[0]!r}, "
            "so part of it would be random."
        )
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise EvalcoreError(f"{source!r} has no tokenizer. Save one there with tokenizer.save_pretrained.")
    name = Path(source).resolve().name if Path(source).is_dir() else source
    setting = model_setting(model, tokenizer, name=f"{name}@{revision}" if revision else name)
    return CausalLM(model.to(target).eval(), tokenizer, setting)


def model_setting(model: Any, tokenizer: Any, *, name: str) -> Setting:
    """The `model` condition, fingerprinted by its weights as loaded and by its own chat template.

    Parameter names are left out, as they change between versions of transformers.
    """
    with ThreadPoolExecutor() as pool:
        members = list(pool.map(tensor_digest, model.parameters()))
    if template := getattr(tokenizer, "chat_template", None):
        members.append(digest(json.dumps(template, sort_keys=True)))
    dtype = str(model.dtype).removeprefix("torch.")
    details = {"dtype": dtype, "parameters": sum(weights.numel() for weights in model.parameters())}
    label = name if dtype == "float32" else f"{name} ({dtype})"
    return Setting(label, (fingerprint_set(Scheme.CONTENT, members),), details)


@contextmanager
def loading_quietly(source: str) -> Iterator[None]:
    """Silence transformers while it loads `source`, and turn its failures into one message."""
    logging = require_transformers().utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    # Otherwise transformers asks the hub to open a pull request on a model that has no safetensors.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "true")
    try:
        yield
    except Exception as error:  # each of the hub, safetensors and tokenizers raises types of its own
        if "trust_remote_code" in str(error):
            raise EvalcoreError(
                f"{source!r} needs Python code of its own to run. If you trust it, pass --trust-remote-code."
            ) from error
        raise EvalcoreError(f"Cannot load the model {source!r}: {_first_line(error)}") from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def model_source(name_or_folder: str | Path) -> str:
    """What to ask transformers for. A mistyped path is refused here, before it is looked up on the hub."""
    source = str(name_or_folder)
    path = Path(source).expanduser()
    if path.is_dir():
        if not (path / "config.json").is_file():
            raise EvalcoreError(f"The folder {source!r} holds no model: it has no config.json.")
        return str(path)
    if path.is_file():
        raise EvalcoreError(f"{source!r} is a file. A model is a hub name, or a folder with a config.json.")
    if isinstance(name_or_folder, Path) or source.startswith((".", "/", "~")) or source.count("/") > 1:
        raise EvalcoreError(f"The model folder {source!r} does not exist.")
    return source


def _require(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise EvalcoreError(
            f"Running a model needs {package}, which is not installed. Install evalcore-dashboard with its "
            "[models] extra: in a checkout, pip install '.[models]'."
        ) from error


def tensor_digest(tensor: Any) -> str:
    """A hash of a tensor's values, whichever device it is on."""
    as_bytes = tensor.detach().cpu().reshape(-1).contiguous().view(require_torch().uint8)
    return digest(memoryview(as_bytes.numpy()))


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
