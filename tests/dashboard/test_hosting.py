"""Who can reach the dashboard, and what it does when its store is away."""

import os
import re
import socket
import subprocess
import sys
import sysconfig
import tomllib
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from evalcore.dashboard.server.hosting import Hosting
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import evalcore as ec
from evalcore.errors import EvalcoreError

from support import stores
from support.browser import dashboard, serving, settled, visitor
from support.openid_provider import CLIENT_ID, openid_provider

ROOT = Path(__file__).resolve().parents[2]
# With -S, no hook of an editable install is run: this is a checkout with only requirements.txt installed.
STREAMLIT_RUN = [sys.executable, "-S", "-P", "-m", "streamlit", "run", ROOT / "dashboard" / "app.py"]
NOT_INSTALLED = {"PYTHONPATH": sysconfig.get_path("purelib")}


def refusal(*arguments, cwd, program=(sys.executable, "-m", "evalcore"), env=None):
    finished = subprocess.run(
        [*program, *arguments],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | (env or {}),
        timeout=180,
    )
    assert finished.returncode == 2
    assert "Traceback" not in finished.stderr
    return finished.stderr


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.7", "gpu-box", "localhost.example.org"])
def test_beyond_loopback_needs_sign_in_or_a_proxy(host):
    with pytest.raises(EvalcoreError, match=r"--allow.*--behind-proxy"):
        Hosting(host=host)
    assert not Hosting(host=host, behind_proxy=True).is_personal
    assert not Hosting(host=host, allow=["@example.org"]).is_personal


@pytest.mark.parametrize("entry", ["example.org", "*@example.org", "a@example.org,b@example.org", "@", ""])
def test_an_entry_that_could_never_match_is_refused(entry):
    with pytest.raises(EvalcoreError, match="--allow takes"):
        Hosting(allow=[entry])


@pytest.mark.parametrize(
    ("claims", "admitted"),
    [
        ({"email": "lead@example.org"}, True),
        ({"email": "LEAD@Example.ORG", "email_verified": "true"}, True),
        ({"email": "kim@example.com", "email_verified": True}, True),
        ({"email": "other@example.com"}, False),
        ({"email": "\N{KELVIN SIGN}im@example.com"}, False),
        ({"email": "lead@example.org", "email_verified": False}, False),
        ({"email": "lead@example.org", "email_verified": "false"}, False),
        ({"email": "lead@not-example.org"}, False),
        ({"email": "lead@lab.example.org"}, False),
        ({"email": "lead@example.org@example.net"}, False),
        ({"email": "@example.org"}, False),
        ({}, False),
    ],
)
def test_the_allow_list(claims, admitted):
    assert Hosting(allow=["@example.org", "Kim@example.com"]).admits(claims) is admitted


def test_the_command_says_why_it_will_not_start(tmp_path):
    assert "--behind-proxy" in refusal("ui", "--host", "0.0.0.0", cwd=tmp_path)
    assert "secrets.toml" in refusal("ui", "--allow", "@example.org", "--port", "0", cwd=tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in refusal("demo", "--port", str(taken.getsockname()[1]), cwd=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--server.address 0.0.0.0", "--behind-proxy"),
        ("-- --host 0.0.0.0 --behind-proxy", "--server.address"),
        ("-- --alow @example.org", "--alow"),
    ],
)
def test_streamlit_run_says_why_it_will_not_start(arguments, cause):
    arguments = ["--server.port", "0", *arguments.split()]
    assert cause in refusal(*arguments, cwd=ROOT, program=STREAMLIT_RUN, env=NOT_INSTALLED)


def test_streamlit_run_refuses_to_start_without_its_settings(tmp_path):
    arguments = ["--server.port", "0", "--server.address", "127.0.0.1", "--server.headless", "true"]
    assert "checkout's root" in refusal(*arguments, cwd=tmp_path, program=STREAMLIT_RUN, env=NOT_INSTALLED)


@pytest.mark.browser
def test_streamlit_run_serves_the_same_app_from_a_bare_checkout(lab, browser):
    command = [*STREAMLIT_RUN, "--server.port", "0", "--", "--tracking-uri", lab.database, "--no-browser"]
    theme = tomllib.loads((ROOT / ".streamlit" / "config.toml").read_text())["theme"]["dark"]
    with (
        serving([*command, "--read-only"], cwd=ROOT, env=NOT_INSTALLED) as address,
        visitor(browser, color_scheme="dark") as page,
    ):
        page.goto(address)
        settled(page)
        background = tuple(bytes.fromhex(theme["backgroundColor"][1:]))
        expect(page.get_by_test_id("stApp")).to_have_css("background-color", f"rgb{background}")
        expect(page.locator(".ec-scorecard")).to_be_visible()
        expect(page.get_by_role("button", name="Add a note")).to_have_count(0)
        assert_guarded(address)
        with pytest.raises(ConnectionRefusedError):  # A server on every interface would answer here too.
            socket.create_connection(("127.0.0.2", urlsplit(address).port))


@pytest.mark.browser
def test_only_its_own_pages_connect_and_every_response_has_the_policy(served):
    assert_guarded(served.address)


def assert_guarded(address):
    port = urlsplit(address).port

    def connects(host, origin):
        with socket.create_connection(("127.0.0.1", port)) as line:
            try:
                with connect(f"ws://{host}:{port}/_stcore/stream", sock=line, origin=origin, open_timeout=90):
                    return True
            except InvalidStatus:
                return False

    assert connects("localhost", f"http://localhost:{port}")
    assert connects("[::1]", f"http://[::1]:{port}")
    assert not connects("localhost", "http://localhost:1")
    assert not connects("rebound.example", f"http://rebound.example:{port}")
    with urllib.request.urlopen(address) as response:
        (scripts,) = re.findall("script-src[^;]*", response.headers["Content-Security-Policy"])
    assert "unsafe-inline" not in scripts


@pytest.mark.browser
def test_sign_in_lets_in_the_listed_and_signs_their_notes(browser, tmp_path, tracking_uri):
    ec.log(stores.rate(), run_name="unreleased-model", experiment="team", tracking_uri=tracking_uri)
    port = stores.free_port()
    (tmp_path / ".streamlit").mkdir()
    with openid_provider() as metadata:
        (tmp_path / ".streamlit" / "secrets.toml").write_text(
            f'[auth]\nredirect_uri = "http://localhost:{port}/oauth2callback"\n'
            f'cookie_secret = "{"test" * 16}"\n'
            f'client_id = "{CLIENT_ID}"\nclient_secret = "test"\nserver_metadata_url = "{metadata}"\n'
        )
        with (
            dashboard("ui", "--port", port, "--allow", "@example.org", cwd=tmp_path) as address,
            visitor(browser) as page,
        ):
            received = []
            page.on("websocket", lambda line: line.on("framereceived", lambda frame: received.append(frame)))

            def sign_in(email):
                page.get_by_role("button", name="Sign in").click()
                page.get_by_label("Email").fill(email)
                page.get_by_role("button", name="Continue").click()

            page.goto(f"{address}/runs")
            sign_in("stranger@example.net")
            expect(page.get_by_text("stranger@example.net is not on this dashboard's list")).to_be_visible()
            assert b"stranger@example.net" in b"".join(received)
            assert b"unreleased-model" not in b"".join(received)

            # Streamlit redraws the page before the browser has followed the link that drops the cookie.
            with page.expect_event("load"):
                page.get_by_role("button", name="Sign out").click()
            expect(page.get_by_role("button", name="Sign in")).to_be_visible()
            page.goto(deep := f"{address}/runs?experiment=team&search=unreleased%20mod%C3%A9l%3B")
            sign_in("member@example.org")
            expect(page.get_by_role("searchbox", name="Search")).to_have_value("unreleased modél;")
            assert urlsplit(page.url).path == urlsplit(deep).path
            page.get_by_role("link", name="Review").click()
            expect(page.get_by_text("The baseline is “unreleased-model”")).to_be_visible()
            settled(page)
            page.get_by_role("button", name="Add a note").click()
            page.get_by_role("textbox", name="Note").fill("Seen.")
            page.get_by_role("button", name="Save").click()
            expect(page.locator(".ec-remark")).to_contain_text("member@example.org")

            settled(page)
            with page.expect_download() as download:
                page.get_by_role("button", name="Download").click()
            assert "unreleased-model" in download.value.path().read_text()
            assert page.request.get(download.value.url).status == 200

            page.get_by_role("link", name="Sign out").click()
            expect(page.get_by_role("button", name="Sign in")).to_be_visible()
            assert page.request.get(download.value.url).status == 403
            sign_in("stranger@example.net")
            expect(page.get_by_text("is not on this dashboard's list")).to_be_visible()
            assert page.request.get(download.value.url).status == 403


@pytest.mark.browser
def test_with_the_server_down_it_shows_the_last_snapshot_and_keeps_the_note(browser, tmp_path):
    with stores.mlflow_server(tmp_path) as port:
        relay = stores.Relay(port)
        uri = f"http://{stores.USER}:{stores.PASSWORD}@127.0.0.1:{relay.port}"
        for name, events in (("before", 3), ("after", 4)):
            ec.log(stores.rate(events), model=name, experiment="team", tracking_uri=uri)
        settings = {"MLFLOW_TRACKING_URI": uri, "STREAMLIT_SERVER_BASE_URL_PATH": "evals"}
        proxied = {"extra_http_headers": {"X-Forwarded-User": "proxied-user"}}
        with (
            dashboard("ui", "--behind-proxy", env=settings) as address,
            visitor(browser, **proxied) as page,
        ):
            page.goto(address)
            settled(page)
            page.get_by_role("button", name="Add a note").click()
            page.get_by_role("textbox", name="Note").fill("Written during an outage.")
            stale = page.get_by_text(re.compile(r"Showing the last snapshot, from .* \(.*minutes? old\)"))
            with relay.cut():
                expect(stale).to_be_visible()
                expect(page.locator(".ec-run")).to_contain_text("against the baseline's 30")
                page.get_by_role("button", name="Save").click()
                expect(page.get_by_text("Nothing was saved.")).to_be_in_viewport()
                assert stores.PASSWORD not in page.locator("body").aria_snapshot()
            expect(stale).to_be_hidden()
            settled(page)
            page.get_by_role("button", name="Save").click()
            expect(page.locator(".ec-remark")).to_contain_text(
                re.compile("during an outage.*proxied-user", re.S)
            )
            page.locator(".ec-scorecard").get_by_role("link", name="after", exact=True).click()
            expect(page.get_by_role("heading", name="Provenance")).to_be_visible()
            assert page.url.startswith(f"{address}/run?")
            assert address.endswith("/evals")
        relay.close()
