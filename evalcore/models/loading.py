"""Loading torch and Hugging Face models, with errors that say what to do."""

import importlib
import os
import re
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from evalcore.errors import EvalcoreError
from evalcore.protocol import digest

DTYPES = ("float32", "bfloat16", "float16", "auto")
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
CHECKSUM_ROW = 1 << 16
CHECKSUM_BLOCK = 1 << 24
MAX_REMEMBERED_DIGESTS = 100_000

_GGUF = "is in llama.cpp's GGUF format. Give its safetensors checkpoint, or run it in llama.cpp's server."
_NO_SAFETENSORS = re.compile(r"(no|have a) file named .*safetensors")

_digest_by_checksum: dict[str, str] = {}


def require_torch() -> Any:
    """The torch module, or an error that names the extra to install."""
    return _require("torch")


def require_transformers() -> Any:
    """The transformers module, or an error that names the extra to install."""
    require_torch()
    return _require("transformers")


def require_peft(adapter: str) -> Any:
    """The peft module, or an error that says what needs it."""
    try:
        return importlib.import_module("peft")
    except ImportError as error:
        raise EvalcoreError(
            f"{adapter!r} is a PEFT adapter, which needs peft. Install it with: pip install peft"
        ) from error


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
            f"The device {name!r} cannot be used ({first_line(error)}). Try cpu, cuda, cuda:1 or mps."
        ) from error
    return device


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
    except EvalcoreError:
        raise
    except Exception as error:  # each of the hub, safetensors and tokenizers raises types of its own
        if "trust_remote_code" in str(error):
            raise EvalcoreError(
                f"{source!r} needs Python code of its own to run. If you trust it, pass --trust-remote-code."
            ) from error
        if _NO_SAFETENSORS.search(str(error)):
            raise EvalcoreError(
                f"{source!r} has no safetensors weights. A pickle, such as pytorch_model.bin, can run code "
                "and is never loaded: if you trust it, load it yourself and save it with save_pretrained."
            ) from error
        if source.lower().endswith("gguf") and "model_type" in str(error):
            raise EvalcoreError(f"{source!r} {_GGUF}") from error
        raise EvalcoreError(f"Cannot load the model {source!r}: {first_line(error)}") from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def model_source(name_or_folder: str | Path) -> str:
    """What to ask transformers for. A mistyped path is refused here, before it is looked up on the hub."""
    source = str(name_or_folder)
    path = Path(source).expanduser()
    if path.is_dir():
        if not holds_model(path):
            if any(path.glob("*.gguf")):
                raise EvalcoreError(f"The model in {source!r} {_GGUF}")
            raise EvalcoreError(f"The folder {source!r} holds no model: it has no config.json.")
        if (path / ADAPTER_CONFIG).is_file():
            require_adapter_weights(source, found=(path / ADAPTER_WEIGHTS).is_file())
        return str(path)
    if path.is_file():
        if path.suffix.lower() == ".gguf":
            raise EvalcoreError(f"{source!r} {_GGUF}")
        raise EvalcoreError(f"{source!r} is a file. A model is a hub name, or a folder with a config.json.")
    if isinstance(name_or_folder, Path) or source.startswith((".", "/", "~")) or source.count("/") > 1:
        raise EvalcoreError(f"The model folder {source!r} does not exist.")
    return source


def holds_model(folder: Path) -> bool:
    """Whether a folder has the configuration of a model or of an adapter."""
    return (folder / "config.json").is_file() or (folder / ADAPTER_CONFIG).is_file()


def require_adapter_weights(source: str, *, found: bool) -> None:
    """Refuse an adapter without safetensors, for which peft and transformers would fall back on a pickle."""
    if not found:
        raise EvalcoreError(f"The adapter {source!r} has no {ADAPTER_WEIGHTS}, and a pickle is never loaded.")


def require_weights(source: str, missing: Collection[str], *, kind: str) -> None:
    """Refuse a checkpoint with missing weights, which transformers fills with random numbers."""
    if missing:
        raise EvalcoreError(
            f"{source!r} lacks {len(missing)} of {kind}'s weights, such as {min(missing)!r}, "
            "so part of it would be random."
        )


def tensor_digest(tensor: Any) -> str:
    """A hash of a tensor's values, whichever device it is on."""
    as_bytes = tensor.detach().cpu().reshape(-1).contiguous().view(require_torch().uint8)
    return digest(memoryview(as_bytes.numpy()))


def tensor_digests(tensors: Iterable[Any]) -> list[str]:
    """Each `tensor_digest`. Values on a GPU are not copied and hashed again while their checksum holds."""
    tensors = [tensor.detach() for tensor in tensors]
    checksums = [_checksum(tensor) if _has_checksum(tensor) else "" for tensor in tensors]
    with ThreadPoolExecutor() as pool:
        digests = list(
            pool.map(
                lambda tensor, key: _digest_by_checksum.get(key) or tensor_digest(tensor), tensors, checksums
            )
        )
    if len(_digest_by_checksum) > MAX_REMEMBERED_DIGESTS:
        _digest_by_checksum.clear()
    _digest_by_checksum.update(pair for pair in zip(checksums, digests, strict=True) if pair[0])
    return digests


def _has_checksum(tensor: Any) -> bool:
    """Sharded and quantised tensors are subclasses, whose memory need not be their values."""
    return bool(tensor.is_cuda) and type(tensor) is require_torch().Tensor


def _checksum(tensor: Any) -> str:
    """A multilinear hash of every bit, computed on the device: rows of words times random keys, modulo 2⁶⁴.

    A change to one word always shows. Any other is missed with a chance of at most 2⁻³².
    """
    torch, keys = require_torch(), _checksum_keys(tensor.device)
    words = tensor.reshape(-1).contiguous().view(torch.uint8)
    if len(words) % 4 == words.storage_offset() % 4 == 0:
        words = words.view(torch.int32)
    rows, tail = words.tensor_split([len(words) - len(words) % CHECKSUM_ROW])
    sums = [(block.view(-1, CHECKSUM_ROW) * keys).sum(1) for block in rows.split(CHECKSUM_BLOCK)]
    sums.append((tail * keys[: len(tail)]).sum(0, keepdim=True))
    return f"{len(words)} {words.dtype} {tensor_digest(torch.cat(sums))}"


@cache
def _checksum_keys(device: Any) -> Any:
    """Odd numbers, drawn without disturbing torch's generator."""
    torch = require_torch()
    return (torch.frombuffer(bytearray(os.urandom(8 * CHECKSUM_ROW)), dtype=torch.int64) | 1).to(device)


def _require(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise EvalcoreError(
            f"Running a model needs {package}, which is not installed. Install evalcore-dashboard with its "
            "[models] extra: in a checkout, pip install '.[models]'."
        ) from error


def first_line(error: Exception) -> str:
    """As much of a library's error as fits in a message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
