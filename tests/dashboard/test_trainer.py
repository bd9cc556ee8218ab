"""Every page, in Chromium, on a store that transformers' own MLflow callback wrote."""

import re
import statistics
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from support.browser import dashboard, settled
from support.trainer import train

pytest.importorskip("torch")
pytestmark = [pytest.mark.models, pytest.mark.browser]

RATES = (0.0001, 0.001, 0.003, 0.01, 3000)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The last rate explodes. A smaller vocabulary has the lowest loss of all, and must never lead."""
    folder = tmp_path_factory.mktemp("trainer")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        losses = {
            lr: statistics.fmean(train(folder, f"{lr}-{seed}", lr=lr, seed=seed)[30] for seed in range(2))
            for lr in RATES
        }
        assert train(folder, "bytes", lr=0.02, seed=0, vocabulary=257)[30] < min(losses.values())
    best = min(losses, key=losses.get)
    with dashboard("ui", "--tracking-uri", folder / "mlflow.db") as address:
        yield SimpleNamespace(address=address, best=f"learning_rate={best}", loss=losses[best])


def visit(page, trained, path):
    page.goto(f"{trained.address}/{path}")
    settled(page)


def top_of_chart(page):
    return page.locator(".js-plotly-plot").first.evaluate("chart => chart._fullLayout.yaxis.range[1]")


def test_the_best_rate_is_named_and_the_exploded_one_flattens_no_chart(page, trained):
    for tab in ("param", "pareto"):
        visit(page, trained, f"sweeps?tab={tab}")
        expect(page.get_by_role("heading", name="has the best value")).to_contain_text(trained.best)
        expect(page.get_by_text("left out for the tokenizer: 1 setting")).to_be_visible()
        assert top_of_chart(page) < 20
    visit(page, trained, "trends")
    expect(page.get_by_text("off the chart")).to_contain_text("3000-0")
    assert top_of_chart(page) < 20
    visit(page, trained, "leaderboard")
    expect(page.locator(".board").first.locator("tbody tr")).to_have_count(len(RATES))
    places = page.locator(".board .dot").evaluate_all("dots => dots.map(dot => parseFloat(dot.style.left))")
    assert places[-2] - places[0] > 30


def test_curves_lead_to_the_comparison_of_the_best_checkpoint(page, trained):
    visit(page, trained, "curves?metric=eval_loss&by=tokens")
    expect(page.get_by_text("Lowest:")).to_contain_text(f"{trained.loss:.3f}, {trained.best} ")
    expect(page.get_by_text("its tokenizer may differ")).to_contain_text("here: 257 tokens")
    assert 10 ** top_of_chart(page) < 20
    page.get_by_role("link", name="Compare it").click()
    expect(page.locator(".ec-comparison tbody tr").last).to_contain_text(f"{trained.loss:.2f}")


def test_runs_show_what_varies_and_the_review_counts_candidates(page, trained):
    visit(page, trained, "runs?where=learning_rate<1")
    page.get_by_role("link", name="eval_loss").click()
    expect(page.locator("tbody th a").first).to_have_text(re.compile(trained.best.split("=")[1]))
    expect(page.locator("tbody tr").last).to_contain_text(re.compile("bytes.*tokenizer may differ", re.S))
    visit(page, trained, "")
    expect(page.locator(".ec-review")).to_contain_text("5 new results from 5 candidates")
    expect(page.locator(".ec-review")).not_to_contain_text("have been tried")
