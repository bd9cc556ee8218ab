import inspect
import json
from dataclasses import replace

import numpy as np
import pytest

import evalcore as ec

from support import measured

OUTPUTS = ["the cat sat on the mat", "a dog sat on the log", "the cat sat on the mat", "birds fly south"]


def _classified(**options):
    return [measured.classifier(**options)], {}


def _images(*names, **more):
    labels = [str(number % 3) for number in range(120)]
    sets = measured.images(real=120, labels=labels)
    sets["training"] = sets["real"]
    return [], {name: sets[name] for name in names or ("real", "generated")} | more


#: What each metric is called with. The others are only checked for taking the argument.
CALLS = {
    **dict.fromkeys(
        ("balanced_accuracy", "calibration_error", "per_class", "top_k_accuracy", "two_cwc"), _classified
    ),
    **dict.fromkeys(
        ("perplexity", "bits_per_byte", "word_perplexity"), lambda: ([measured.language(texts=True)], {})
    ),
    **dict.fromkeys(("category_coverage", "duplicate_share", "fid", "image_metrics", "kid", "prdc"), _images),
    **dict.fromkeys(("distinct_n", "duplicate_outputs", "repetition", "self_bleu"), lambda: ([OUTPUTS], {})),
    **dict.fromkeys(("pass_at_k", "pass_all_k"), lambda: ([measured.outcomes()], {"k": 2})),
    "selection": lambda: ([measured.classifier(chosen=[0, 1])], {"k": 1}),
    "vendi": lambda: _images("generated"),
    "memorisation_rate": lambda: _images("training", "generated"),
    "condition_match_rate": lambda: _images("generated", classifier=["0"] * 120),
    "behaviour_rate": lambda: ([[1, 0, 1]], {"behaviour": "correct"}),
    "audit_verdicts": lambda: ([["A", "B", "A"]], {"swapped": ["B", "A", "A"]}),
    "audit_judge": lambda: (
        [lambda prompt, answer: "cat" in answer],
        {"prompts": OUTPUTS, "answers": OUTPUTS},
    ),
    "overlap": lambda: ([], {"test": OUTPUTS, "train": OUTPUTS[:1]}),
    "mean_score": lambda: ([[1, 5, 2]], {"trusted": [1, 4, 2]}),
    "win_rate": lambda: ([[1, 0.5, 0]], {"opponent": "v1", "judge": "j3"}),
    "corpus_score": lambda: ([lambda outputs, _: sum(outputs), [1, 5, 2], [*"abc"]], {"name": "sum"}),
    "measure": lambda: ([ec.Metric("wer", "WER", "lower", "ratio"), [1, 2]], {"weights": [4, 8]}),
    "suite_average": lambda: ([[ec.mean_score([1, 3], dataset=name) for name in "ab"]], {"name": "core"}),
    "rag": lambda: ([[1, 0, 1]], {"retrieved": [1, 1, 0]}),
}


def test_every_public_metric_takes_a_protocol():
    functions = {name: getattr(ec, name) for name in ec.__all__ if inspect.isfunction(getattr(ec, name))}
    metrics = {name for name, each in functions.items() if each.__module__.startswith("evalcore.metrics.")}
    lacking = {name for name in metrics if "protocol" not in inspect.signature(functions[name]).parameters}
    assert metrics >= CALLS.keys()
    assert lacking == {"two_cwc_bound"}  # which gives a plain number


@pytest.mark.parametrize("name", CALLS)
def test_the_rule_honours_the_fields_of_each_result(name):
    def results(protocol):
        arguments, options = CALLS[name]()
        found = getattr(ec, name)(*arguments, **options, protocol=protocol)
        return [found] if isinstance(found, ec.Result) else list(getattr(found, "values", lambda: found)())

    sides = list(zip(*map(results, ({"rubric": 1}, {"rubric": 2}, None)), strict=True))
    assert sides
    for first, second, bare in sides:
        grey, doubted = ec.compare(first, second), ec.compare(first, bare)
        assert (grey.verdict, grey.bridge) == ("incomparable", None)
        assert grey.reasons == [ec.Reason("rubric", "1", "2")]
        assert doubted.verdict == "unverified"
        assert "rubric" in [reason.field for reason in doubted.reasons]
        assert ec.compare(first, replace(first)).verdict == ec.compare(bare, bare).verdict


@pytest.mark.parametrize(
    ("protocol", "cause"),
    [
        ("rubric=2", "protocol is a dict"),
        ({2: "a"}, "name is text"),
        ({" rubric": "a"}, "no space at its ends"),
        ({"rubric": None}, "rubric is None"),
        ({"rubric": np.nan}, "rubric is nan"),
        ({"rubric": " "}, "rubric cannot be used"),
        ({"rubric": len}, "rubric cannot be used.*builtin_function"),
        ({"scorer": "other"}, "already 'answer key'"),
        ({"sample_count": 5}, "never replaces"),
        ({"extractor": "x"}, "built-in field, on which correct_rate does not depend"),
    ],
)
def test_a_bad_protocol_is_refused_by_its_cause(protocol, cause):
    with pytest.raises(ec.EvalcoreError, match=cause):
        measured.rate(protocol=protocol)


def test_values_that_mean_the_same_are_one():
    first = measured.rate(protocol={"version": 2, "limits": {"unknown": "skip", "most": 1.0}})
    second = measured.rate(1, protocol={"limits": {"most": np.int64(1), "unknown": "skip"}, "version": "2"})
    third = measured.rate(1, protocol={"version": 2, "limits": {"unknown": "count", "most": 1}})
    assert (ec.compare(first, second).verdict, ec.compare(first, third).verdict) == (
        "comparable",
        "incomparable",
    )


def test_no_bridge_gets_round_a_field_and_none_loses_it(tracking_uri, cli):
    def perplexity(split, cleaning):
        return ec.perplexity(measured.language(split=split, texts=True), protocol={"cleaning": cleaning})

    bridge = ec.compare(perplexity(0, "raw"), perplexity(1, "raw")).bridge
    assert (bridge.verdict, bridge.candidate.protocol["cleaning"].label) == ("comparable", "raw")
    assert ec.compare(perplexity(0, "raw"), perplexity(1, "clean")).bridge is None
    fewer = measured.rate(1, rows=range(30), protocol={"rubric": 1})
    assert ec.compare(measured.rate(protocol={"rubric": 1}), fewer).bridge.verdict == "comparable"
    assert ec.compare(measured.rate(protocol={"rubric": 2}), fewer).bridge is None
    assert ec.compare(measured.rate(), fewer).bridge.verdict == "unverified"

    for split, name in enumerate(("raw", "clean")):
        by_byte = ec.bits_per_byte(measured.language(split=split, texts=True))
        ec.log(perplexity(split, name), by_byte, model=name, tracking_uri=tracking_uri)
    shown = cli("compare", "raw", "clean", "--metric", "perplexity", "--tracking-uri", tracking_uri).stdout
    assert "cleaning differs" in shown
    assert "Bridge" not in shown


def test_fields_survive_the_store_variants_seeds_and_declarations(tracking_uri, cli):
    def log(model, *rubrics, seed=0):
        rates = [measured.rate(seed, protocol=rubric and {"rubric": rubric}) for rubric in rubrics]
        return ec.log(*rates, model=model, seed=seed, tracking_uri=tracking_uri)

    both, bare = log("both", 1, 2), log("bare", None)
    for seed in (1, 2):
        log("seeded", 2, seed=seed)
    mixed = [log("mixed", seed, seed=seed) for seed in (1, 2)]
    (declared,) = ec.declare(bare, protocol={"rubric": 2}, tracking_uri=tracking_uri)
    with pytest.raises(ec.EvalcoreError, match="never replaces"):
        ec.declare(both, protocol={"rubric": 3}, tracking_uri=tracking_uri)

    with ec.Catalog(tracking_uri) as catalog:
        first, second = (catalog.run(both).result("correct_rate", variant=f"rubric={n}") for n in (1, 2))
        folded = catalog.run("model:seeded").result("correct_rate")
    assert folded.caption == "mean of 2 seeds"
    for other in (folded, declared.result("correct_rate")):
        assert [ec.compare(side, other).verdict for side in (first, second)] == ["incomparable", "comparable"]
    table = cli("compare", "model:seeded", *mixed, "--tracking-uri", tracking_uri).stdout
    assert "| rubric:2" in table
    assert "rubric differs (baseline: 2; here: 1)" in table


def test_a_built_in_name_means_what_it_does_in_a_declaration(tracking_uri):
    stated = {"context": "stride=512, window=1024", "model": "net"}
    predictions = measured.language(context=None)
    given = ec.perplexity(predictions, protocol=stated)
    run_id = ec.log(ec.perplexity(predictions), tracking_uri=tracking_uri)
    (run,) = ec.declare(run_id, protocol=stated, tracking_uri=tracking_uri)
    declared = run.result("perplexity")
    assert (given.protocol, given.conditions) == (declared.protocol, declared.conditions)
    assert given.protocol["context"].declared


def test_the_score_commands_take_fields(tmp_path, tracking_uri, cli):
    (tmp_path / "rows.csv").write_text("prompt_id,correct,grade\na,true,7\nb,false,2\n")
    command = "score", "samples", tmp_path / "rows.csv", "--tracking-uri", tracking_uri, "--json"
    run_id = json.loads(cli(*command, "--protocol", "rubric = 2", "--protocol", "note=a=b").stdout)["run_id"]
    with ec.Catalog(tracking_uri) as catalog:
        for metric in ("correct_rate", "grade"):
            protocol = catalog.run(run_id).result(metric).protocol
            assert (protocol["rubric"].label, protocol["note"].label) == ("2", "a=b")
    for text, cause in (("rubric", "with its value"), ("scorer=mine", "built-in field")):
        refused = cli(*command, "--protocol", text)
        assert refused.exit_code == 2
        assert cause in refused.output
