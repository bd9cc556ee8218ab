"""Requests through OpenAI's client, with errors that hold neither the key nor the address."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from evalcore._util.redaction import HIDDEN, redact_keys
from evalcore._util.text import encodable, truncate
from evalcore.errors import EvalcoreError

CHAT, COMPLETIONS = "chat/completions", "completions"
DEFAULT_KEY_VARIABLE = "OPENAI_API_KEY"
SECONDS_TO_CONNECT = 10.0
MAX_MESSAGE_LENGTH = 240

_NO_QUOTA = ("insufficient_quota", "billing_hard_limit_reached", "billing_not_active")
_RENAMED = {"max_tokens": "max_completion_tokens"}


class RequestError(EvalcoreError):
    """One request failed for good. Others may still succeed.

    Attributes:
        cause: A few words, which many failures share.
        is_refusal: Whether the server objected to the request, so that asking again is of no use.
    """

    def __init__(self, cause: str, told: str = "", *, is_refusal: bool = False) -> None:
        super().__init__(f"{cause} ({told})" if told else cause)
        self.cause, self.told, self.is_refusal = cause, told, is_refusal


class Response(NamedTuple):
    """A JSON object, and how long the try that brought it took."""

    body: dict[str, Any]
    seconds: float


def dig(value: Any, *path: str | int) -> Any:
    """A value within a server's JSON, or None if that has another shape."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


class Client:
    """One server. Threads share it.

    Attributes:
        refused: The routes and parameters that the server has said it does not take.
        disrupted: Set when the server may have restarted, and so may now hold another model.
    """

    def __init__(self, base_url: str, *, api_key_env: str, retries: int, timeout: float) -> None:
        try:
            self._url = url = urlsplit(base_url.strip())
            is_address = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
        except (ValueError, AttributeError):
            is_address = False
        if not is_address or not base_url.strip().isprintable():
            raise EvalcoreError("The base URL must be an address such as http://localhost:8000/v1.")
        self._variable, self._retries, self._timeout = api_key_env, retries, timeout
        self.refused: set[tuple[str, str]] = set()
        self.disrupted = threading.Event()

    def post(self, route: str, body: Mapping[str, Any], optional: Collection[str] = ()) -> Response:
        """Send a request. Those `optional` parameters that the server refuses are left out from then on."""
        refused = {name for where, name in self.refused.copy() if where == route}
        while True:
            sent = {
                _RENAMED.get(name, name) if name in refused else name: value
                for name, value in body.items()
                if name not in refused or name not in optional
            }
            try:
                response = self._send("post", route, body=sent)
            except RequestError as error:
                blamed = {name for name in optional if name in sent and re.search(rf"\b{name}\b", str(error))}
                blamed |= {old for old, new in _RENAMED.items() if old in sent and new in str(error)}
                if not (error.is_refusal and blamed):
                    raise
                refused |= blamed
            else:
                # Only now, as a refusal for another cause may quote the whole request.
                self.refused.update((route, name) for name in refused)
                return response

    def get(self, route: str) -> dict[str, Any]:
        """What the server says of itself, or nothing if it has no such route."""
        try:
            return self._send("get", route).body
        except RequestError as error:
            if error.is_refusal or error.cause == "a malformed reply":
                return {}
            raise

    def _send(self, method: str, route: str, **options: Any) -> Response:
        client = self._client
        import httpx2
        import openai

        try:
            address = str(client.base_url.join(route))
            response = getattr(client, method)(address, cast_to=httpx2.Response, **options)
            body = response.json()
        except openai.APIStatusError as error:
            raise self._explained(error) from None
        except openai.APITimeoutError:
            raise RequestError("no reply in time", f"the timeout is {self._timeout:g} s") from None
        except openai.APIConnectionError as error:
            self.disrupted.set()
            raise RequestError("no connection", self.scrubbed(error.__cause__ or "")) from None
        except UnicodeEncodeError:
            raise RequestError("text that is not valid Unicode", is_refusal=True) from None
        except (ValueError, RecursionError):
            body = None
        if not isinstance(body, dict):
            raise RequestError("a malformed reply", "it is not a JSON object")
        if fault := body.get("error"):  # Gateways pass on a provider's error with the status 200.
            raise RequestError("an error in the reply", self.scrubbed(dig(fault, "message") or fault))
        return Response(body, response.elapsed.total_seconds())

    def _explained(self, error: Any) -> EvalcoreError:
        status = error.status_code
        if status == 401:  # Its message often quotes a part of the key.
            state = "the key in" if self._key else "the request, and there is no key in"
            return EvalcoreError(
                f"The server refuses {state} {self._variable} (status 401). Set it, or name another variable."
            )
        if _is_out_of_quota(error.response):
            return EvalcoreError(
                f"The account's quota or credit is used up (status {status}). Add to it, and run this again."
            )
        told = self.scrubbed(dig(error.body, "message") or dig(error.body, "detail") or error.body or "")
        is_refusal = status == 501 or (status < 500 and status not in (408, 409, 429))
        return RequestError(f"status {status}", told, is_refusal=is_refusal)

    def scrubbed(self, told: object) -> str:
        """A server's words, which may quote the request, made fit to print and to store."""
        url, text = self._url, " ".join(str(told).split())
        given = [self._key, url.username, url.password, url.netloc, url.hostname, *url.path.split("/")]
        secrets = {unquote(each) for each in (*given, *dict(parse_qsl(url.query)).values()) if each}
        text = re.sub(r"\w+://\S+|\b(Basic|Bearer) \S+|\S*\*{3}\S*", HIDDEN, text)
        for secret in sorted(secrets - {"v1", "api", "openai"}, key=len, reverse=True):
            pattern = re.escape(secret)
            text = re.sub(pattern if len(secret) > 7 else rf"(?<!\w){pattern}(?!\w)", HIDDEN, text)
        printable = "".join(filter(str.isprintable, encodable(redact_keys(text))))
        return truncate(printable, MAX_MESSAGE_LENGTH).removesuffix(".")

    @cached_property
    def _key(self) -> str:
        key = os.environ.get(self._variable, "").strip()
        if not key and self._variable != DEFAULT_KEY_VARIABLE:
            # What was given may be the key itself.
            is_name = re.fullmatch(r"[A-Z]+[0-9]*(_[A-Z0-9]+)+", self._variable)
            raise EvalcoreError(
                f"The environment variable {self._variable if is_name else 'named for the key'} is not set. "
                "Give the name of a variable that holds the key, and never the key itself."
            )
        if not (key.isascii() and key.isprintable()):
            raise EvalcoreError(f"The key in {self._variable} has characters that no key has.")
        return key

    @cached_property
    def _client(self) -> Any:
        try:
            import openai
        except ImportError as error:
            raise EvalcoreError(
                "A served model needs openai, which is not installed. Install evalcore-dashboard with its "
                "[served] extra: in a checkout, pip install '.[served]'."
            ) from error
        return openai.OpenAI(
            base_url=self._url._replace(query="", fragment="").geturl(),
            default_query=dict(parse_qsl(self._url.query)),
            api_key=self._key or "none",
            max_retries=self._retries,
            timeout=openai.Timeout(self._timeout, connect=min(self._timeout, SECONDS_TO_CONNECT)),
            on_retry=self._note_retry,
            http_client=openai.DefaultHttpxClient(event_hooks={"response": [_spare_retries]}),
        )

    def _note_retry(self, event: Any) -> None:
        if event.reason == "connection" or event.status_code in (502, 503):
            self.disrupted.set()


def _spare_retries(response: Any) -> None:
    """The client retries every 429, but waiting does not refill a quota."""
    if _is_out_of_quota(response) or response.status_code == 501:
        response.headers["x-should-retry"] = "false"


def _is_out_of_quota(response: Any) -> bool:
    if response.status_code in (400, 429):
        response.read()
        with suppress(ValueError):
            return any(dig(response.json(), "error", name) in _NO_QUOTA for name in ("code", "type"))
    return bool(response.status_code == 402)
