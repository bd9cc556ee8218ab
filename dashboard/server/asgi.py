"""The server around the app: its address, and its Streamlit settings."""

import errno
import functools
import gc
import os
import socket
import sys
import threading
import tomllib
import webbrowser
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import streamlit as st
import uvicorn
from starlette.middleware import Middleware
from streamlit.config_option import ConfigOption
from streamlit.web.bootstrap import load_config_options

from evalcore.cli._output import progress_bars
from evalcore.cli.ui import command as ui
from evalcore.errors import EvalcoreError

from .. import ROOT
from .demo import demo_store
from .guard import Guard
from .hosting import Hosting, check_sign_in
from .sign_in import SignInGuard
from .site import Site

DEFAULT_PORTS = range(8501, 8601)


def serve(main: Callable[[Site], None], prepare: Callable[[Site], None], hosting: Hosting) -> None:
    """Run the dashboard until the process is told to stop.

    Uvicorn is started here, as Streamlit's own launcher reads its settings from the working folder alone.
    """
    _apply_config()
    listener = _listen(hosting.host, hosting.port)
    hosting = replace(hosting, port=listener.getsockname()[1])
    if hosting.demo:
        with progress_bars() as progress:
            hosting = replace(hosting, tracking_uri=demo_store(hosting.tracking_uri, progress=progress).uri)
    app = st.App(**_app_arguments(main, prepare, hosting))
    config = uvicorn.Config(
        app, log_level="warning", ws_per_message_deflate=False, timeout_graceful_shutdown=3
    )
    uvicorn.Server(config).run(sockets=[listener])


def streamlit_run_arguments(main: Callable[[Site], None], prepare: Callable[[Site], None]) -> dict[str, Any]:
    """What st.App is made from under `streamlit run`, which takes the options of `evalcore ui` after `--`."""
    try:
        given = ui.make_context("streamlit run dashboard/app.py --", sys.argv[1:]).params
        if (given["host"], given["port"]) != (Hosting.host, None):
            raise EvalcoreError("Streamlit chooses the address here: give --server.address or --server.port.")
        if Path.cwd() != ROOT:  # Elsewhere Streamlit would send usage statistics, and show tracebacks.
            raise EvalcoreError("Start it in the checkout's root, where .streamlit/config.toml is.")
        address = {"host": st.get_option("server.address"), "port": st.get_option("server.port")}
        return _app_arguments(main, prepare, Hosting(**given | address))
    except click.exceptions.Exit:  # after --help
        sys.exit(0)
    except (EvalcoreError, click.UsageError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


def _app_arguments(
    main: Callable[[Site], None], prepare: Callable[[Site], None], hosting: Hosting
) -> dict[str, Any]:
    if hosting.allow:
        check_sign_in(st.secrets.get("auth", {}) if st.secrets.load_if_toml_exists() else {})
    gc.freeze()  # Searching what was imported for cycles stopped a large page for a tenth of a second.
    site = Site(hosting)
    site.keep_ready(prepare)

    @asynccontextmanager
    async def lifespan(_: st.App) -> AsyncIterator[None]:
        address = f"{_address(hosting)}/{st.get_option('server.baseUrlPath').strip('/')}".rstrip("/")
        print(f"The dashboard on {site.address} is at {address}  (Ctrl+C stops it)", flush=True)
        if hosting.is_personal and not hosting.no_browser and _has_display():
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        yield

    # Otherwise a web page could point its own name at this machine, and read the store.
    hosts = {"localhost", "127.0.0.1", "::1", hosting.host} if hosting.is_personal else None
    guard = Middleware(Guard, hosts=hosts)
    middleware = [guard, Middleware(SignInGuard, admitted=site.admitted)] if hosting.allow else [guard]
    return {"script_path": functools.partial(main, site), "lifespan": lifespan, "middleware": middleware}


def _apply_config() -> None:
    """Put `.streamlit/config.toml` above the user's own files, and below their STREAMLIT_ variables."""
    ours = tomllib.loads((ROOT / ".streamlit" / "config.toml").read_text("utf-8"))
    os.environ["STREAMLIT_BROWSER_GATHER_USAGE_STATS"] = "false"
    load_config_options(
        {key: value for key, value in _dotted(ours) if ConfigOption(key).env_var not in os.environ}
    )


def _dotted(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        yield from _dotted(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in DEFAULT_PORTS if port is None else [port]:
        try:
            return socket.create_server((host, candidate), family=family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise EvalcoreError(f"Cannot listen on {host}: {error.strerror}.") from None
    raise EvalcoreError(f"Port {port or DEFAULT_PORTS[0]} is in use. Choose another with --port.")


def _address(hosting: Hosting) -> str:
    everywhere = dict.fromkeys(["", "0.0.0.0", "::"], socket.gethostname())
    name = {"127.0.0.1": "localhost", **everywhere}.get(hosting.host, hosting.host)
    return f"http://[{name}]:{hosting.port}" if ":" in name else f"http://{name}:{hosting.port}"


def _has_display() -> bool:
    """Without one, Python would start a text browser in the terminal."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
