import shutil
import sys
from types import SimpleNamespace

import pytest
from evalcore.dashboard import app
from evalcore.dashboard.server.hosting import Hosting
from evalcore.dashboard.server.site import Site
from streamlit.components.v2.component_manager import BidiComponentManager

from support import lab as planted
from support.browser import dashboard, visitor


@pytest.fixture(autouse=True)
def _own_main_module(monkeypatch):
    """Streamlit's AppTest leaves its script as `__main__`, which later tests' child processes would run."""
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """The planted store, which tests only read, and its runs' ids by name."""
    database = tmp_path_factory.mktemp("lab") / "mlflow.db"
    return SimpleNamespace(database=database, ids=planted.build(database))


@pytest.fixture(scope="package")
def served(lab, tmp_path_factory):
    """A dashboard on a copy of the planted store."""
    folder = shutil.copytree(lab.database.parent, tmp_path_factory.mktemp("served") / "store")
    with dashboard("ui", "--tracking-uri", folder / "mlflow.db") as address:
        yield SimpleNamespace(address=address, database=folder / "mlflow.db")


@pytest.fixture(scope="package")
def shared_page(browser):
    with visitor(browser, permissions=["clipboard-read", "clipboard-write"]) as page:
        yield page


@pytest.fixture
def page(shared_page):
    """One context serves most tests, as its cache spares them from loading the app again."""
    errors = []
    shared_page.on("pageerror", note := lambda error: errors.append(error))
    yield shared_page
    shared_page.remove_listener("pageerror", note)
    shared_page.goto("about:blank")
    assert not errors


@pytest.fixture(autouse=True)
def _nothing_goes_wrong_unseen(caplog):
    yield
    assert not [record for record in caplog.get_records("call") if record.name == app.__name__]


@pytest.fixture(scope="module", autouse=True)
def _without_searching_for_components():
    """The test runner would search every installed package for some, before each page."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BidiComponentManager, "discover_and_register_components", lambda *_, **__: None)
        yield


@pytest.fixture(scope="module")
def open_site():
    sites = []

    def open_site(database, **options):
        sites.append(Site(Hosting(tracking_uri=str(database), **options)))
        return sites[-1]

    yield open_site
    for site in sites:
        site.close()


@pytest.fixture(scope="module")
def site(lab, open_site):
    return open_site(lab.database)
