"""The demo: its dates, its store, and real models' results in Chromium."""

import shutil
from datetime import UTC, datetime

import pytest
from evalcore.dashboard.server.demo import SAMPLE_RUNS, demo_store, illustrative_dates
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

import evalcore as ec
from evalcore.analysis.period import Period
from evalcore.catalog.catalog import FullCatalog
from evalcore.tracking.reviews import add_note, pin_baseline

from support.browser import dashboard, visitor
from support.stores import client_of


@given(st.integers(2, 40), st.datetimes(datetime(2025, 1, 1), datetime(2030, 1, 1), timezones=st.just(UTC)))  # noqa: DTZ001
def test_dates_are_in_order_and_past_and_the_last_few_share_a_week(count, now):
    dates = illustrative_dates(count, now)
    assert len(dates) == count
    assert dates == sorted(set(dates))
    assert 0 < (now - dates[-1]).total_seconds() < 7 * 86_400
    weeks = [Period.week_of(date) for date in dates]
    assert weeks.count(weeks[-1]) == min(count - 1, 7)


@pytest.fixture
def samples(tmp_path):
    for bundle in sorted((SAMPLE_RUNS / "classifiers").iterdir())[:2]:
        shutil.copytree(bundle, tmp_path / "classifiers" / bundle.name)
    return tmp_path


def test_the_store_is_built_once_and_keeps_notes_and_pins(samples):
    database = demo_store(samples=samples)
    with FullCatalog(database) as catalog:
        assert catalog.baseline("classifiers").name == "logistic"
        newest = catalog.runs().run_id[0]
    add_note("classifiers", "Mine.", tracking_uri=database)
    pin_baseline("classifiers", newest, tracking_uri=database)
    with FullCatalog(demo_store(samples=samples)) as catalog:
        assert [note.text for note in catalog.notes("classifiers")] == ["Mine."]
        assert (catalog.count_runs(), catalog.baseline("classifiers").run_id) == (2, newest)


def test_a_sample_run_that_was_deleted_stays_deleted(samples):
    store = demo_store(samples=samples)
    client_of(store.uri).delete_run(ec.Catalog(store).runs().run_id[0])
    assert len(ec.Catalog(demo_store(samples=samples)).runs()) == 1


def test_the_samples_go_into_a_named_store_only_if_it_has_no_other_runs(samples, tracking_uri):
    for _ in range(2):
        assert len(ec.Catalog(demo_store(tracking_uri, samples=samples)).runs()) == 2
    ec.log(ec.behaviour_rate([1, 0], behaviour="refusal"), tracking_uri=tracking_uri)
    with pytest.raises(ec.EvalcoreError, match="has other runs"):
        demo_store(tracking_uri, samples=samples)
    assert len(ec.Catalog(tracking_uri).runs()) == 3


@pytest.mark.browser
def test_real_models_are_grey_for_the_right_reasons(browser, tmp_path):
    own_store = {"MLFLOW_TRACKING_URI": str(tmp_path / "mlflow.db")}
    with dashboard("demo", cwd=tmp_path, env=own_store) as address, visitor(browser) as page:

        def cell(run, metric):
            row = page.locator(".ec-comparison tr").filter(has=page.get_by_role("link", name=run, exact=True))
            return row.locator(f"td[data-metric={metric}]")

        page.goto(address)
        expect(page.get_by_text("dates are illustrative")).to_be_visible()
        expect(page.get_by_text("The baseline is “distilgpt2”, which is pinned.")).to_be_visible()
        page.get_by_role("link", name="Compare").click()
        expect(page.get_by_role("heading", name="Compare")).to_be_visible()
        expect(cell("gpt2", "perplexity")).to_have_attribute("data-outcome", "better")
        expect(cell("pythia-14m", "perplexity").locator(".ec-cause")).to_have_text("tokenizer differs")
        expect(cell("pythia-14m", "bits_per_byte")).to_have_attribute("data-verdict", "comparable")
        expect(cell("distilgpt2-window-32", "perplexity").locator(".ec-cause")).to_have_text(
            "context differs"
        )

        cell("distilgpt2-int4", "perplexity").click()
        page.get_by_role("link", name="Open the examples").click()
        expect(page.locator("article .tokens span[title*='→']").first).to_be_visible()

        page.goto(f"{address}/examples?run=copier&metric=memorisation_rate")
        expect(page.get_by_alt_text("Its nearest neighbour").first).not_to_have_js_property("naturalWidth", 0)
    assert not list(tmp_path.iterdir())
