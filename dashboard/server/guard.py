"""A second line of defence behind escaping: what the browser itself is told to refuse."""

import base64
import hashlib
import re
from collections.abc import Collection
from importlib import resources
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose


def _inline_script_hashes() -> str:
    """The inline scripts of Streamlit's page, as the hashes by which a policy allows them."""
    page = (resources.files("streamlit") / "static" / "index.html").read_text("utf-8")
    scripts = re.findall(r"<script>(.*?)</script>", page, re.DOTALL)
    return " ".join(
        f"'sha256-{base64.b64encode(hashlib.sha256(each.encode()).digest()).decode()}'" for each in scripts
    )


# No other inline script, and no request to another host. Streamlit loads a component's script as a blob.
# Injected markup cannot reach eval, which browser automation needs.
_POLICY = "; ".join(
    [
        "default-src 'self'",
        f"script-src 'self' blob: 'unsafe-eval' {_inline_script_hashes()}",
        "style-src 'self' 'unsafe-inline'",
        "img-src 'self' data: blob:",
        "font-src 'self' data:",
        "object-src 'none'",
        "base-uri 'self'",
        "frame-ancestors 'self'",
    ]
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """ASGI middleware that sets the policy, and takes connections from the dashboard's own pages only.

    Streamlit would let in any page on localhost, and judges other origins by asking an outside service for
    this machine's address. `hosts` are the only names that it may be reached by, or None for any.
    """

    def __init__(self, app: ASGIApp, hosts: Collection[str] | None) -> None:
        self.app, self.hosts = app, hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] == "websocket" and self._is_foreign(Headers(scope=scope)):
            await WebSocketClose()(scope, receive, send)
        else:
            await self.app(scope, receive, send_with_policy)

    def _is_foreign(self, headers: Headers) -> bool:
        host = headers.get("host", "")
        if self.hosts is not None and re.sub(r":\d+$", "", host).strip("[]").lower() not in self.hosts:
            return True
        return "origin" in headers and urlsplit(headers["origin"]).netloc != host
