import pytest

import evalcore as ec

from support import measured
from support.stores import client_of, plain_run, rate


def test_a_declaration_fills_only_what_is_unknown(cli):
    known = ec.perplexity(measured.language(dataset="a"))
    unknown = ec.perplexity(measured.language(dataset="b", context=None))
    run_id = ec.log(known, unknown, rate(), run_name="mixed")

    done = cli("declare", "mixed", "--context", "window=512, stride=256")

    assert done.stdout == f"mixed ({run_id[:8]})\n  context: stride=256, window=512, declared for 1 result\n"
    contexts = [result.protocol.get("context") for result in ec.Catalog().run("mixed").results]
    assert contexts[0] == known.protocol["context"]
    assert (contexts[1].details, contexts[1].declared) == ({"window": 512, "stride": 256}, True)
    assert contexts[2] is None


def test_a_declared_value_equals_the_same_value_in_a_param():
    client = client_of(None)
    plain_run(
        client, "recorded", {"acc": 0.5}, params={"n": 1200, "dataset": "val", "scorer": "em", "n_shot": 5}
    )
    plain_run(client, "bare", {"acc": 0.6})

    (bare,) = ec.declare("bare", sample_count=1200, dataset="val", scorer="em", prompt="shots=5")

    (recorded,) = ec.Catalog().run("recorded").results
    assert bare.results[0].key == recorded.key
    comparison = ec.compare(recorded, bare.results[0])
    assert comparison.verdict == "comparable"
    assert any("Declared" in note for note in comparison.notes)


@pytest.mark.parametrize(
    "result",
    [
        rate(),
        measured.rate(),
        ec.perplexity(measured.language(context={"window": 8})),
        ec.fid(**measured.images()),
    ],
    ids=lambda result: result.metric,
)
def test_declaring_what_a_measured_run_shows_matches_it(result):
    ec.log(measured.without(result, *result.protocol), run_name="bare")
    (run,) = ec.declare("bare", **{field: setting.label for field, setting in result.protocol.items()})
    assert ec.compare(result, run.results[0]).verdict == "comparable"


@pytest.mark.parametrize(
    "text",
    [
        "steps=20,do_sample=True,max_tokens=64,eta=1e-3",
        " eta = 0.001, max_new_tokens=64.0, do_sample=true, steps=20, seed=3",
    ],
)
def test_sampling_settings_are_the_same_however_they_are_given(text):
    ec.log(rate(), run_name="dict", sampling={"steps": 20, "do_sample": True, "max_tokens": 64, "eta": 0.001})
    ec.log(rate(), run_name="text", sampling=text)
    ec.log(rate(), run_name="declared")
    ec.declare("declared", sampling=text)
    plain_run(client_of(None), "param", {"acc": 0.5}, params={"sampling": text})
    catalog = ec.Catalog()
    first, *others = (
        catalog.run(name).results[0].conditions["sampling"] for name in ("dict", "text", "declared", "param")
    )
    assert first.label == "do_sample=true, eta=0.001, max_new_tokens=64, steps=20"
    assert [other.fingerprints for other in others] == [first.fingerprints] * 3


def test_a_bad_seed_is_refused_before_anything_is_read(cli):
    done = cli("score", "images", "real", "generated", "--sampling", "steps=20,seed=random")
    assert done.exit_code == 2
    assert "seed must be a whole number" in done.stderr


def test_a_declaration_can_be_limited_and_corrected():
    plain_run(client_of(None), "plain", {"acc": 0.5, "f1": 0.4})
    ec.declare("plain", scorer="first", dataset="vla")
    (run,) = ec.declare("plain", scorer="second", dataset="val", only_metric="f1")
    assert [(r.dataset, r.protocol["scorer"].label) for r in run.results] == [
        ("vla", "first"),
        ("val", "second"),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bare"], "nothing to declare"),
        (["bare", "measured", "--sample-count", "5"], "never replaces what was measured"),
        (["bare", "--extractor", "dino"], "depends on extractor"),
        (["bare", "--scorer", " "], "is empty"),
        (["bare", "--scorer", "x", "--only-metric", "f1"], "It has acc on unnamed"),
        (["bear", "--scorer", "x"], "Did you mean 'bare'"),
    ],
)
def test_a_refused_declaration_stores_nothing(arguments, message, cli):
    plain_run(client_of(None), "bare", {"acc": 0.5})
    ec.log(rate(), run_name="measured")
    catalog = ec.Catalog()

    refused = cli("declare", *arguments)

    assert refused.exit_code == 2
    assert message in refused.output
    assert not catalog.refresh()


def test_an_experiments_declaration_reaches_its_later_runs_until_it_is_undone(store, cli):
    client = client_of(store)
    experiment = client.create_experiment("sweep")

    def scorers(catalog):
        found = catalog.results(metric="accuracy")
        assert [
            catalog.run(name).results[0].protocol.get("scorer") is None for name in found.run_name
        ] == list(found.scorer.isna())
        return dict(zip(found.run_name, found.scorer.fillna(""), strict=True))

    plain_run(client, "early", {"accuracy": 0.5}, experiment=experiment)
    plain_run(client, "special", {"accuracy": 0.5}, experiment=experiment)
    plain_run(client, "elsewhere", {"accuracy": 0.5})
    following = ec.Catalog(store)
    ec.declare("special", scorer="its own", tracking_uri=store)
    declared = cli("declare", "--experiment", "sweep", "--scorer", "ours", "--tracking-uri", store)
    plain_run(client, "late", {"accuracy": 0.5}, experiment=experiment)
    plain_run(client, "recorded", {"accuracy": 0.5}, params={"scorer": "theirs"}, experiment=experiment)
    following.refresh()
    expected = {"early": "ours", "special": "its own", "elsewhere": "", "late": "ours", "recorded": "theirs"}
    assert scorers(following) == scorers(ec.Catalog(store)) == expected

    undo = ["declare", "--undo", declared.stderr.split()[-1], "--tracking-uri", store]
    assert cli(*undo).exit_code == 0
    following.refresh()
    assert scorers(following) == expected | {"early": "", "late": ""}
    assert "undone already" in cli(*undo).stderr


def test_undoing_a_declaration_brings_back_the_one_that_it_replaced(cli):
    client = client_of("mlflow.db")
    for name in ("a", "b"):
        plain_run(client, name, {"accuracy": 0.5})
    ec.declare("a", scorer="first")
    batch = cli("declare", "a", "b", "--scorer", "second").stderr.split()[-1]
    assert cli("declare", "--undo", batch).exit_code == 0
    assert list(ec.Catalog().results().sort_values("run_name").scorer.fillna("")) == ["first", ""]
