"""Serve the app. Uvicorn is started here, as Streamlit's own launcher asks an outside service for this
machine's address whenever it listens beyond loopback.
"""

from __future__ import annotations

import base64
import errno
import functools
import hashlib
import os
import re
import socket
import sys
import threading
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from importlib import resources
from urllib.parse import urlsplit

import streamlit as st
import uvicorn
from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from evalcore.cli._output import progress_bars
from evalcore.dashboard.app import main
from evalcore.dashboard.server.demo import demo_store
from evalcore.dashboard.server.hosting import Hosting, check_sign_in
from evalcore.dashboard.server.site import Site
from evalcore.errors import EvalcoreError

DEFAULT_PORTS = range(8501, 8601)


def serve(hosting: Hosting) -> None:
    """Run the dashboard until the process is told to stop."""
    os.environ["STREAMLIT_BROWSER_GATHER_USAGE_STATS"] = "false"
    if hosting.is_personal:
        # Otherwise a web page could point its own name at this machine, and read the store.
        os.environ["STREAMLIT_SERVER_ALLOWED_HOSTS"] = f"localhost 127.0.0.1 ::1 {hosting.host}"
    listener = _listen(hosting.host, hosting.port)
    if hosting.demo:
        with progress_bars() as progress:
            hosting = replace(hosting, tracking_uri=demo_store(hosting.tracking_uri, progress=progress).uri)
    site = Site(hosting)

    @asynccontextmanager
    async def announce(_: st.App) -> AsyncIterator[None]:
        address = f"{_address(listener)}/{st.get_option('server.baseUrlPath').strip('/')}".rstrip("/")
        print(f"The dashboard on {site.address} is at {address}  (Ctrl+C stops it)", flush=True)
        if hosting.is_personal and not hosting.no_browser and _has_display():
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        yield

    app = st.App(functools.partial(main, site), lifespan=announce, middleware=[Middleware(Guard)])
    if hosting.allow:
        check_sign_in(st.secrets.get("auth", {}) if st.secrets.load_if_toml_exists() else {})
    config = uvicorn.Config(
        app, log_level="warning", ws_per_message_deflate=False, timeout_graceful_shutdown=3
    )
    uvicorn.Server(config).run(sockets=[listener])


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in DEFAULT_PORTS if port is None else [port]:
        try:
            return socket.create_server((host, candidate), family=family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise EvalcoreError(f"Cannot listen on {host}: {error.strerror}.") from None
    raise EvalcoreError(f"Port {port or DEFAULT_PORTS[0]} is in use. Choose another with --port.")


def _address(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    name = {"127.0.0.1": "localhost", "0.0.0.0": socket.gethostname(), "::": socket.gethostname()}.get(
        host, host
    )
    return f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"


def _has_display() -> bool:
    """Without one, Python would start a text browser in the terminal."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


def _streamlits_own_scripts() -> str:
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
        f"script-src 'self' blob: 'unsafe-eval' {_streamlits_own_scripts()}",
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
    this machine's address.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] == "websocket" and _is_foreign(Headers(scope=scope)):
            await WebSocketClose()(scope, receive, send)
        else:
            await self.app(scope, receive, send_with_policy)


def _is_foreign(headers: Headers) -> bool:
    return "origin" in headers and urlsplit(headers["origin"]).netloc != headers.get("host")
