"""Each kind of score, through a store, the rule, the review, the gate and an export."""

import csv
import html
import io

import numpy as np
import pytest
import sacrebleu

import evalcore as ec
from evalcore.reports.numbers import format_value

QUALITY = np.random.default_rng(0).normal(size=(3, 120))
LABELLED = np.arange(120) % 2 == 0
GAP = ec.Metric("margin", "Margin of safety", "higher", "ratio")
KINDS = ["reward", "bleu", "win_rate", "grade", "margin", "chrf", "perplexity", "average"]


def measured(gain, rows=slice(None), scorer="s1", members=2):
    quality, ids = (QUALITY[0] + gain + QUALITY[1 + (gain > 0)] / 3)[rows], np.arange(120)[rows]
    named = {"prompt_ids": ids, "dataset": "chat"}
    trusted = np.where(LABELLED[rows], quality, np.nan)
    sentences = [f"sentence number {number} of the set" for number in ids]
    outputs = [text[: int(15 + 3 * each)] for text, each in zip(sentences, quality, strict=True)]
    served = ec.Predictions.from_token_logprobs(
        [[None, each - 6, -1.0] for each in quality],
        tokens=[[0, 1 + number, 500] for number in ids],
        tokenizer="t",
        context="full",
        dataset="chat",
    )
    results = [
        ec.mean_score(quality, name="reward", scorer=scorer, **named),
        ec.corpus_score(
            lambda outputs, _: np.exp(outputs.mean()), quality, ids, name="bleu", scorer=scorer, **named
        ),
        ec.win_rate(np.digitize(quality, [-0.3, 0.3]) / 2, opponent="v1", judge=scorer, **named),
        ec.mean_score(quality + 1 + np.cos(ids) / 2, name="grade", scorer=scorer, trusted=trusted, **named),
        ec.measure(GAP, quality, scorer=scorer, **named),
        ec.corpus_score(sacrebleu.CHRF(beta=int(scorer[1])), outputs, sentences, name="chrf", **named),
        ec.perplexity(served, protocol={"server": scorer}),
    ]
    return [*results, ec.suite_average(results[:members], name="core")]


RUNS = {
    "old": measured(0),
    "new": measured(0.8, slice(None, None, -1)),
    "rescored": measured(0.8, scorer="s2"),
    "wider": measured(0.8, members=4),
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    uri = f"sqlite:///{tmp_path_factory.mktemp('store') / 'mlflow.db'}"
    for name, results in RUNS.items():
        ec.log(*results, model=name, tracking_uri=uri)
    return uri


@pytest.mark.parametrize("metric", KINDS)
def test_the_store_keeps_all_that_the_rule_and_the_test_need(store, metric):
    fresh = ec.compare(*(RUNS[name][KINDS.index(metric)] for name in ("old", "new")))
    with ec.Catalog(store) as catalog:
        old, new, rescored = (catalog.run(name).result(metric) for name in ("old", "new", "rescored"))
        found, grey = ec.compare(old, new), ec.compare(old, rescored)
    assert (found.outcome, found.difference) == ("better", fresh.difference)
    assert "unpaired" not in found.method
    field = "server" if metric == "perplexity" else "scorer"
    assert (grey.verdict, [reason.field for reason in grey.reasons]) == ("incomparable", [field])


def test_stored_suites_are_bridged(store):
    with ec.Catalog(store) as catalog:
        old, new, wider = (catalog.run(name).result("average") for name in ("old", "new", "wider"))
        bridge, expected = ec.compare(old, wider).bridge, ec.compare(old, new)
    assert (bridge.delta, bridge.low) == pytest.approx((expected.delta, expected.low))
    assert [reason.field for reason in bridge.changed] == ["model"]


@pytest.mark.parametrize("metric", KINDS)
def test_the_gate_passes_a_gain_fails_a_loss_and_does_not_decide_a_grey(store, cli, metric):
    pairs = [("old", "new"), ("new", "old"), ("old", "rescored")]
    assert [cli("gate", *runs, "--metric", metric, "--tracking-uri", store).exit_code for runs in pairs] == [
        0,
        1,
        3,
    ]


def test_the_review_and_an_export_show_them(store, cli, tmp_path):
    cli("report", "--baseline", "old", "--output", tmp_path / "review.html", "--tracking-uri", store)
    page = html.unescape((tmp_path / "review.html").read_text(encoding="utf-8"))
    table = cli("compare", "old", "new", "--format", "csv", "--tracking-uri", store).stdout
    rows = {row["metric"]: row for row in csv.DictReader(io.StringIO(table)) if row["run"] == "new"}
    for result in RUNS["new"]:
        assert result.definition.label in page
        assert format_value(result).rstrip("%") in page
        assert (float(rows[result.metric]["value"]), rows[result.metric]["outcome"]) == (
            result.value,
            "better",
        )


def test_the_gate_does_not_pass_a_run_that_lost_its_worst_scores(cli, tracking_uri):
    for name, scores in {"old": QUALITY[0], "new": np.where(QUALITY[0] < -0.5, np.nan, QUALITY[0])}.items():
        result = ec.mean_score(scores, name="reward", prompt_ids=range(120), dataset="chat")
        ec.log(result, model=name, tracking_uri=tracking_uri)
    assert cli("gate", "old", "new", "--tracking-uri", tracking_uri).exit_code == 3
