"""The package as users get it: in a clean environment, outside the checkout."""

import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from support.browser import dashboard, visitor

ROOT = Path(__file__).resolve().parents[1]
LAPTOP = ROOT / "sample_runs" / "laptop.toml"

pytestmark = pytest.mark.wheel


def call(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def laptop_data():
    kinds = tomllib.loads(LAPTOP.read_text(encoding="utf-8")).values()
    return [LAPTOP.parent / table["data"] for tables in kinds for table in tables]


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
    suite = [LAPTOP, *laptop_data()]
    tracked = call(
        "git", "ls-files", "evalcore", "dashboard", ".streamlit", "sample_runs/runs", *suite, cwd=ROOT
    )
    assert packed == {f"evalcore/{name.removeprefix('evalcore/')}" for name in tracked.splitlines()}


def test_the_laptop_suite_and_its_data_are_found_without_torch(python, tmp_path, monkeypatch):
    monkeypatch.setenv("EVALCORE_HOME", str(tmp_path / "home"))
    # Making the callback reads the suite and all of its data, and raises for any that is missing.
    program = """if True:
        import importlib.util, sys
        import evalcore as ec
        assert importlib.util.find_spec("torch") is None
        sys.addaudithook(lambda event, details: event == "open" and print(details[0]))
        ec.SuiteCallback("laptop")
    """
    opened = call(python, "-c", program, cwd=tmp_path).splitlines()
    package = next(python.parents[1].resolve().glob("lib/*/site-packages/evalcore"))
    assert {str(package / file.relative_to(ROOT)) for file in (LAPTOP, *laptop_data())} <= set(opened)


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
