"""Keep passwords and tokens out of whatever is stored or shown."""

import functools
import os
import re
from collections.abc import Mapping, Sequence

from evalcore.protocol import digest

HIDDEN = "***"

_SECRET_NAME = (
    r"(?:pass(?:word|wd|phrase)|pwd|secret|token|credentials?|(?:api|access|secret|private)[-_]?key)"
)
# A tokenizer's special tokens are settings, and no secret.
_SECRET_OPTION = re.compile(
    rf"--?(?!.*(?:bos|eos|pad|unk|sep|cls|mask|stop)[-_]token$)(?:[\w.-]*[-_.])?{_SECRET_NAME}", re.IGNORECASE
)
_SECRET_VARIABLE = re.compile(rf"(?!(?:OLD)?PWD$).*(?:{_SECRET_NAME}|_KEY)", re.IGNORECASE)
_ASSIGNMENT = re.compile(rf"""({_SECRET_NAME}|\bsig|signature)(["']?[=:] ?["']?)[^\s&,;"']+""", re.IGNORECASE)
# Greedy, since people leave "@" and "/" in passwords unescaped.
_PASSWORD_IN_URI = re.compile(r"(://[^\s:/@]*):\S*@")
_TOKEN_IN_URI = re.compile(r"(https?://)[^\s:/@]+@")
# An import keeps whatever another tool recorded, so these go further.
_LIKELY_SECRET = re.compile(
    r"api_?key|access_?key|secret|password|credential|headers|(^|_)(auth|access|hf)_?token$"
    r"|(^|[-_.])(key|auth|authorization|bearer|cookies?|jwt|sas|signature|header)$",
    re.IGNORECASE,
)
_NO_SECRET = re.compile(r"(end|start|image|audio|prefix)_token$|(input|output|target|answer|group|text)_key$")
_KEY_IN_TEXT = re.compile(r"\b(sk-|hf_|gsk_|xai-|AIza|ghp_)[\w-]{20,}|\bAKIA[A-Z0-9]{16}\b|\bBearer \S+")
_URL = re.compile(r"(?:\w+://)?(?:[^?#]*@)?(?P<host>\[[^\]]*\]|[^/:?#]*)(?P<port>:[0-9]*)?(?P<path>[^?#]*)")
_LOOPBACK = re.compile(r"localhost|127(\.[0-9]+){3}|0\.0\.0\.0|\[::1?\]")
# A served model's address may hold a key anywhere, even in its path.
_ADDRESS_OPTION = re.compile(r"--(?:base|judge)[-_]url")
# Shorter values of secret variables, such as "1" or "true", would match harmless text.
MIN_SECRET_LENGTH = 6


def redact(text: str) -> str:
    """Hide passwords in URIs, values given to secret-sounding names, and the environment's secrets.

    >>> redact("postgresql://ana:hunter2@db/mlflow?sslpassword=abc")
    'postgresql://ana:***@db/mlflow?sslpassword=***'
    """
    for name in filter(_SECRET_VARIABLE.fullmatch, os.environ):
        if len(value := os.environ.get(name, "")) >= MIN_SECRET_LENGTH:
            text = text.replace(value, HIDDEN)
    text = _TOKEN_IN_URI.sub(rf"\1{HIDDEN}@", _PASSWORD_IN_URI.sub(rf"\1:{HIDDEN}@", text))
    return _ASSIGNMENT.sub(rf"\1\2{HIDDEN}", text)


def redact_arguments(arguments: Sequence[str]) -> list[str]:
    """A command line without its secrets.

    >>> redact_arguments(["train.py", "--hf-token", "abc", "--tokenizer", "gpt2", "--password=a b"])
    ['train.py', '--hf-token', '***', '--tokenizer', 'gpt2', '--password=***']
    """
    shown = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        option, equals, _ = argument.partition("=")
        if _hides_its_value(previous):
            argument = HIDDEN
        elif equals and _hides_its_value(option):
            argument = f"{option}={HIDDEN}"
        shown.append(argument)
    return [redact(argument) for argument in shown]


def _hides_its_value(option: str) -> bool:
    return bool(_SECRET_OPTION.fullmatch(option) or _ADDRESS_OPTION.fullmatch(option))


def address_digest(address: str, *, any_port: bool = True) -> str | None:
    """What stands for a server's address, without any key in it.

    Args:
        any_port: Leave out a local server's port, as it takes whichever is free.
    """
    if not address.strip() or not (url := _URL.match(address.strip())):
        return None
    host, port = url["host"].lower(), "" if url["port"] in (None, ":80", ":443") else url["port"]
    place = "localhost" + ("" if any_port else port) if _LOOPBACK.fullmatch(host) else host + port
    return f"address {digest(place + redact(url['path']).rstrip('/'))[:8]}"


def redact_values(values: Mapping[str, str]) -> dict[str, str]:
    """Params without their secrets. It is quick, as the catalog passes every run's through it.

    >>> redact_values({"hf_token": "abc", "lr": "0.1", "db": "mysql://ana:pw@db"})
    {'hf_token': '***', 'lr': '0.1', 'db': 'mysql://ana:***@db'}
    """
    if not _has_secret_name(tuple(values)) and "://" not in "".join(values.values()):
        return dict(values)
    return {
        name: HIDDEN if _is_secret_name(name) else redact(value) if "://" in value else value
        for name, value in values.items()
    }


def redact_keys(text: str) -> str:
    """As `redact`, and also what looks like a provider's key.

    >>> redact_keys("sent with sk-" + 30 * "a")
    'sent with ***'
    """
    return redact(_KEY_IN_TEXT.sub(HIDDEN, text))


@functools.lru_cache(maxsize=1024)
def may_be_secret(name: str) -> bool:
    """Whether another tool's setting, or a table's column, must not be kept.

    >>> [may_be_secret(name) for name in ("accessKeyId", "API Key", "eos_token", "answer_key")]
    [True, True, False, False]
    """
    name = re.sub(r"[\s-]+", "_", name.strip())
    return not _NO_SECRET.search(name) and bool(_LIKELY_SECRET.search(name) or _is_secret_name(name))


@functools.lru_cache(maxsize=256)
def _has_secret_name(names: tuple[str, ...]) -> bool:
    return any(map(_is_secret_name, names))


@functools.lru_cache(maxsize=4096)
def _is_secret_name(name: str) -> bool:
    return _SECRET_OPTION.fullmatch(f"--{name}") is not None
