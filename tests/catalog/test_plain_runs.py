from pathlib import Path

import pytest

import evalcore as ec
from evalcore.reports.numbers import format_value
from evalcore.result import is_training_log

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


WITHOUT_TOKENS = {"dataset": "val", "n": 100, "scorer": "ours", "model": "net"}


def compared(first, second, *, params=(RECORDED, RECORDED)):
    baseline, candidate = (results_of(m, params=p)[0] for m, p in zip((first, second), params, strict=True))
    comparison = ec.compare(baseline, candidate)
    return comparison.verdict, [reason.field for reason in comparison.reasons]


def test_a_loss_of_any_name_is_not_compared_across_tokenizers():
    names = [
        "val/nll",
        "eval_loss",
        "eval_wiki_loss",
        "valLoss",
        "loss/dev",
        "test.xent",
        "val_cross_entropy",
    ]
    names += ["val_loss_epoch", "eval_mean_token_accuracy", "heldout log likelihood"]
    first, same, other = (
        results_of(dict.fromkeys(names, 0.5), params=RECORDED | {"tokenizer": name})
        for name in ("gpt2", "gpt2", "t5")
    )
    assert [ec.compare(*pair).verdict for pair in zip(first, same, strict=True)] == ["comparable"] * 10
    for pair in zip(first, other, strict=True):
        assert [reason.field for reason in ec.compare(*pair).reasons] == ["tokenizer"], pair[0].metric
        assert ec.compare(*pair).verdict == "incomparable"


@pytest.mark.parametrize(
    ("metric", "first", "second", "verdict"),
    [
        ("val_loss", {}, {}, "comparable"),
        ("val_loss", {}, {"tokenizer": "gpt2"}, "unverified"),
        ("val_loss", {"vocab_size": 50257}, {"vocab_size": 32000}, "incomparable"),
        ("val/nll", {}, {}, "unverified"),
        (
            "val_loss",
            {"num_labels": 3, "tokenizer": "bert"},
            {"num_labels": 3, "tokenizer": "t5"},
            "comparable",
        ),
        ("val_mse_loss", {"tokenizer": "bert"}, {"tokenizer": "t5"}, "comparable"),
    ],
)
def test_only_a_loss_that_may_be_by_token_needs_a_tokenizer(metric, first, second, verdict):
    params = (WITHOUT_TOKENS | first, WITHOUT_TOKENS | second)
    assert compared({metric: 2}, {metric: 1}, params=params)[0] == verdict


def test_only_a_share_is_shown_as_a_percentage():
    metrics = {"eval_accuracy": 87.5, "learning_rate": 5e-5, "refusal_rate": 0.25, "test_acc": 0.875}
    results = results_of(metrics)
    assert [format_value(result) for result in results] == ["87.50", "5.00e-5", "25.0%", "87.5%"]
    assert [result.value for result in results] == list(metrics.values())


@pytest.mark.parametrize("metric", ["eval_accuracy", "eval_f1", "bleu", "wer"])
def test_values_out_of_100_are_not_compared_with_those_out_of_1(metric):
    assert compared({metric: 0.875}, {metric: 87.5}) == ("incomparable", ["scorer"])
    assert compared({metric: 80}, {metric: 87.5}) == ("comparable", [])


def test_a_declared_scorer_does_not_hide_the_scale_but_the_config_can_state_it():
    for name, value in (("share", 0.9), ("percent", 87.5)):
        plain_run(client_of(None), name, {"acc": value}, params={"dataset": "val", "n": 100})
    runs = ec.declare("share", "percent", scorer="ours")
    assert ec.compare(*(run.results[0] for run in runs)).verdict == "incomparable"
    Path("evalcore.toml").write_text("metrics.acc.out_of = 100")
    assert ec.compare(*(ec.Catalog().run(run.name).results[0] for run in runs)).verdict == "comparable"


@pytest.mark.parametrize(
    ("logs", "evals"),
    [
        (
            "loss grad_norm learning_rate epoch num_input_tokens_seen total_flos train_loss train_runtime "
            "eval_runtime eval_samples_per_second eval_steps_per_second eval_model_preparation_time",
            "eval_loss eval_accuracy eval_train_loss test_f1",
        ),
        ("loss accuracy lr-AdamW", "val_loss val_accuracy val_loss_epoch mmlu lr_accuracy"),
        ("train/acc perf/tokens_per_sec optim/lr mfu", "accuracy perplexity pretrained_acc latency_ms"),
        ("", "loss accuracy"),
    ],
)
def test_training_logs_are_told_from_evals(logs, evals):
    results_of(dict.fromkeys([*logs.split(), *evals.split()], 0.5))
    catalog = ec.Catalog()
    rows = catalog.results()
    assert set(rows[rows["training_log"]]["logged_as"]) == set(logs.split())
    assert sum(map(is_training_log, catalog.run("plain").results)) == len(logs.split())
    assert catalog.runs()[["results", "evals"]].to_numpy().tolist() == [[len(rows), len(evals.split())]]


def test_the_config_overrides_training_logs_and_ignores_params():
    Path("evalcore.toml").write_text(
        "evals = ['train/acc']\ntraining_logs = ['z*']\nignore_params = ['job_*']"
    )
    results = results_of({"train/acc": 1, "train/loss": 1, "zing": 1}, params={"job_id": 7, "lr": 1})
    assert [is_training_log(result) for result in results] == [False, True, True]
    assert ec.Catalog().run("plain").ignored_params == {"job_id"}


def test_a_models_config_is_not_taken_for_a_protocol():
    config = {"transformers_version": "4.44.0", "_name_or_path": "", "vocab_size": 50257}
    config |= {"max_length": 20, "temperature": 1.0, "top_k": 50, "top_p": 1.0, "num_return_sequences": 1}
    (result,) = results_of({"eval_loss": 3}, params=config)
    known = {name for name, setting in result.protocol.items() if not setting.doubt}
    assert (known, result.conditions, ec.Catalog().run("plain").model) == (set(), {}, None)
    (result,) = results_of({"eval_loss": 3}, params=config, tags={"max_length": "512"})
    assert result.protocol["context"].label == "window=512"


def test_a_field_of_the_users_own_is_read_from_a_param(tmp_path):
    (tmp_path / "evalcore.toml").write_text(
        'fields.rubric_version = "rv"\nmetrics.grade.protocol = ["rubric_version"]'
    )
    client = client_of("mlflow.db")
    for version in (1, 2):
        plain_run(client, f"v{version}", {"grade": version}, params={"rv": version})
    first, second = (ec.Catalog().run(name).result("grade") for name in ("v1", "v2"))
    assert list(map(str, ec.compare(first, second).reasons)) == [
        "rubric version differs (baseline: 1; here: 2)"
    ]


def test_an_imported_loss_is_grey_across_tokenizers(tmp_path, cli):
    (tmp_path / "losses.csv").write_text("model,tokenizer,val_loss\na,gpt2,3.1\nb,bytes,0.9\n")
    assert cli("import", "losses.csv").exit_code == 0
    first, second = (ec.Catalog().run(name).results[0] for name in "ab")
    assert [reason.field for reason in ec.compare(first, second).reasons] == ["tokenizer"]
