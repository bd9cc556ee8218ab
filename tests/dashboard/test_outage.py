"""Pages while their store accepts connections and never answers. benchmarks/faults.py times them."""

from contextlib import closing

import pytest
from evalcore.dashboard.components.actions import attempt
from evalcore.dashboard.components.links import link
from mlflow.entities import Metric

import evalcore as ec
from evalcore.tracking.reviews import add_note

from support.pages import Page
from support.stores import Relay, client_of, eventually, open_server, rate

SNAPSHOT = "Showing the last snapshot"


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hanging")
    with open_server(folder, "--backend-store-uri", f"sqlite:///{folder}/mlflow.db") as port:
        yield port


@pytest.fixture
def store(port, request):
    """A store behind a relay, with an experiment of two runs whose evidence and curves nobody has read."""
    with closing(Relay(port)) as relay:
        uri, name = f"http://127.0.0.1:{relay.port}", request.node.name
        ids = [
            ec.log(rate(events, of=100), model=f"model {events}", experiment=name, tracking_uri=uri)
            for events in (30, 40)
        ]
        client_of(uri).log_batch(ids[0], [Metric("val_loss", 1 / step, 1, step) for step in (1, 2, 3)])
        yield uri, relay, ids


def opened(open_site, uri):
    site = open_site(uri)
    site.tried.wait()
    return site


def test_a_comparison_says_that_it_is_of_a_snapshot_and_is_made_again_afterwards(store, open_site):
    uri, relay, ids = store
    site, compare = opened(open_site, uri), link("compare", baseline=ids[0], run=ids[1])

    with relay.hung():
        during = Page(site, compare)
        assert SNAPSHOT in during.text
        assert "stopped answering" in during.text
        assert "model 40" in during.text
        assert "McNemar" not in during.html
        assert SNAPSHOT in Page(site, link("curves", run=ids[0], metric="val_loss")).text
        assert "curves cannot be read" in Page(site, link("run", run=ids[0])).text

    def is_whole():
        after = Page(site, compare)
        return SNAPSHOT not in after.text and "McNemar" in after.html

    eventually(is_whole)
    site.close()


def test_a_start_shows_the_snapshot_and_a_note_is_refused(store, open_site, request):
    uri, relay, _ = store
    experiment = request.node.name
    ec.Catalog(uri).close()

    with relay.hung():
        site = opened(open_site, uri)
        page = Page(site, link("runs", experiment=experiment))
        assert SNAPSHOT in page.text
        assert "model 30" in page.text
        failure = attempt(site, lambda: add_note(experiment, "ship", tracking_uri=site.address))
        assert failure.startswith("Nothing was saved.")

    eventually(lambda: not site.is_stale)
    assert site.catalog.notes(experiment) == []
    site.close()
