"""The package as users get it: in a clean environment, outside the checkout."""

import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from support.browser import dashboard, visitor

ROOT = Path(__file__).resolve().parents[1]

pytestmark = pytest.mark.wheel


def call(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that both are checked."""
    folder = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def python(tmp_path_factory, wheel):
    folder = tmp_path_factory.mktemp("environment")
    call(sys.executable, "-m", "venv", folder, cwd=folder)
    python = folder / "bin" / "python"
    call(python, "-m", "pip", "install", "--no-compile", "-c", ROOT / "requirements.txt", wheel, cwd=folder)
    return python


def test_the_wheel_holds_one_package_with_all_of_its_files(wheel):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    tracked = call("git", "ls-files", "evalcore", "dashboard", ".streamlit", "sample_runs/runs", cwd=ROOT)
    assert packed == {f"evalcore/{name.removeprefix('evalcore/')}" for name in tracked.splitlines()}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_serves_the_themed_app(python, source, browser, tmp_path):
    from playwright.sync_api import expect

    if source == "git":
        call(
            python,
            "-m",
            "pip",
            "install",
            "--no-deps",
            "--force-reinstall",
            f"git+{ROOT.as_uri()}",
            cwd=tmp_path,
        )
    assert "site-packages" in call(python, "-c", "import evalcore; print(evalcore.__file__)", cwd=tmp_path)
    assert call(python.with_name("evalcore"), "--version", cwd=tmp_path).startswith("evalcore")

    theme = tomllib.loads((ROOT / ".streamlit/config.toml").read_text())["theme"]["dark"]
    background = tuple(bytes.fromhex(theme["backgroundColor"].removeprefix("#")))
    home = {"EVALCORE_HOME": str(tmp_path / "home")}
    with (
        dashboard("demo", python=python, env=home) as address,
        visitor(browser, color_scheme="dark") as page,
    ):
        page.goto(f"{address}/compare")
        expect(page.locator("[data-verdict=incomparable]").first).to_be_visible()
        expect(page.get_by_test_id("stApp")).to_have_css("background-color", f"rgb{background}")
