from pathlib import Path

import pytest

import evalcore as ec

from support.stores import client_of, plain_run, rate

RECORDED = {
    "dataset": "val",
    "tokenizer": "gpt2",
    "loss_mask": "all",
    "max_length": 512,
    "n": 100,
    "scorer": "nll",
}


def results_of(metrics, **options):
    run_id = plain_run(client_of(None), "plain", metrics, **options)
    return ec.Catalog().run(run_id).results


@pytest.mark.parametrize(
    ("changed", "verdict", "fields"),
    [
        ({}, "comparable", []),
        ({"max_length": "512.0", "lr": 0.1}, "comparable", []),
        ({"tokenizer": "t5"}, "incomparable", ["tokenizer"]),
        ({"loss_mask": "answers"}, "incomparable", ["masking"]),
        ({"n": 50}, "incomparable", ["sample_count"]),
        ({"tokenizer": "None"}, "unverified", ["tokenizer"]),
        ({"tokenizer": "", "data.tokenizer_name": "gpt2"}, "comparable", []),
    ],
)
def test_common_params_decide_the_verdict(changed, verdict, fields):
    (baseline,) = results_of({"perplexity": 20}, params=RECORDED | {"model": "a"})
    (candidate,) = results_of({"PPL": 19}, params=RECORDED | {"model": "b"} | changed)
    comparison = ec.compare(baseline, candidate)
    assert (comparison.verdict, [reason.field for reason in comparison.reasons]) == (verdict, fields)


def test_a_plain_result_has_what_its_run_recorded():
    (result,) = results_of(
        {"acc": 0.5, "system/cpu": 9}, params=RECORDED | {"seed": 3}, tags={"dataset": "test"}, step=70
    )
    assert (result.dataset, result.value, result.n, result.step, result.seed) == ("test", 0.5, 100, 70, 3)
    assert (result.stderr, result.evidence, result.definition.direction) == (None, None, "higher")


def test_an_error_is_only_taken_from_the_same_step():
    client = client_of(None)
    run_id = plain_run(client, "plain", {"acc": 0.5, "acc_stderr": 0.1}, step=1)
    (result,) = ec.Catalog().run(run_id).results
    assert (result.stderr, result.low) == (0.1, pytest.approx(0.5 - 1.959964 * 0.1))

    client.log_metric(run_id, "acc", 0.7, step=2)

    (result,) = ec.Catalog().run(run_id).results
    assert (result.value, result.stderr) == (0.7, None)


def test_names_that_differ_only_in_case_are_both_kept():
    assert {(r.metric, r.variant): r.value for r in results_of({"bleu": 0.3, "BLEU": 30})} == {
        ("bleu", ""): 0.3,
        ("bleu", "BLEU"): 30,
    }


def test_a_metric_added_to_our_run_does_not_borrow_its_protocol():
    run_id, client = ec.log(rate(), model="gpt2"), client_of(None)
    client.log_metric(run_id, "loss", 2)
    client.log_metric(run_id, "refusal_rate", 0.9)
    refusals, loss = ec.Catalog().run(run_id).results
    assert (refusals.value, loss.protocol, loss.conditions) == (0.3, {}, {"model": ec.Setting("gpt2")})


def test_the_config_maps_fields_and_sets_directions():
    params = {"vocab": "gpt2", "tokenizer": "ignored", "held_out": "1,200"}
    metrics = {"zing": 1, "val/p": 20, "train/loss": 2}
    assert {r.metric: r.definition.direction for r in results_of(metrics, params=params)}["zing"] == "none"
    Path("evalcore.toml").write_text(
        """ignore = ["train/*"]
        fields = { tokenizer = "vocab", sample_count = ["held_out"] }
        declare = { scorer = "ours", tokenizer = "not needed" }
        metrics.zing = { direction = "Lower", protocol = ["tokenizer"] }
        metrics."val/p" = { name = "perplexity", dataset = "val" }""",
        encoding="utf-8-sig",
    )

    perplexity, zing = ec.Catalog().run("plain").results

    assert (perplexity.key, perplexity.n) == (("val", "perplexity", ""), 1200)
    assert (zing.definition.direction, zing.protocol["tokenizer"]) == ("lower", ec.Setting("gpt2"))
    assert zing.protocol["scorer"] == ec.Setting("ours", declared=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fields = [", "not a valid config"),
        ("feilds = {}", "unknown field `feilds`"),
        ("fields.tokeniser = 'x'", "'tokeniser' is not a field"),
        ("metrics.zing.direction = 'up'", "lower, higher or none, but got 'up'"),
        ("declare.scorer = ''", "scorer is empty"),
    ],
)
def test_a_bad_config_says_what_is_wrong(text, message, sqlite):
    Path("evalcore.toml").write_text(text)
    with pytest.raises(ec.EvalcoreError, match=message):
        ec.Catalog(sqlite)


def test_reading_leaves_the_store_untouched():
    results_of({"acc": 0.5})
    files = ("mlflow.db", "mlflow.db-wal")
    before = [Path(name).stat().st_mtime_ns for name in files]
    ec.Catalog().refresh(thorough=True)
    assert [Path(name).stat().st_mtime_ns for name in files] == before


def test_a_secret_param_is_not_shown():
    results_of(
        {"acc": 0.5}, params={"hf_token": "hunter2", "add_bos_token": True, "data": "ftp://ana:hunter2@x"}
    )
    shown = ec.Catalog().sql("SELECT params ->> 'hf_token', params ->> 'add_bos_token' FROM runs")
    assert shown.to_numpy().tolist() == [["***", "True"]]
    assert ec.Catalog().results()["dataset"].tolist() == ["ftp://ana:***@x"]
