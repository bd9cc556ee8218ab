"""Public files from lm-eval and Inspect, against facts that were copied from them."""

import itertools
import json

import pytest

from evalcore.analysis.trends import trend
from evalcore.importers.reading import read_all


@pytest.fixture(scope="module")
def readings(reference):
    root = reference("imports")
    found = read_all([root / "lm_eval", root / "inspect"])
    return {reading.path.relative_to(root).as_posix(): reading for reading in found}


@pytest.fixture(scope="module")
def expected(reference):
    return json.loads(reference("imports/expected.json").read_text(encoding="utf-8"))


@pytest.fixture
def result(readings):
    def find(file, dataset, metric):
        (run,) = next(reading.runs for name, reading in readings.items() if file in name)
        return run.shown()[dataset, metric, ""]

    return find


def test_every_results_file_gives_its_facts(readings, expected):
    assert set(readings) == {name for name in expected if not name.endswith(".jsonl")}
    for name, reading in readings.items():
        assert bool(expected[name]["facts"]) != ("never scored" in reading.reason)
        for fact in expected[name]["facts"]:
            variant = fact.get("filter") or fact.get("reducer") or ""
            metric = "perplexity" if fact["metric"] == "ppl" else fact["metric"]
            found = reading.runs[0].shown()[
                fact["task"], metric, "" if variant in {"none", "mean"} else variant
            ]
            assert found.value == fact["value"]
            assert found.stderr == (None if fact["stderr"] == "N/A" else fact["stderr"])
            assert fact["n"] in (None, found.n)
            # The file's own entry for this group is wrong: its tasks had five shots.
            if "num_fewshot" in fact and "prompt" in found.conditions:
                shots = 5 if "mmlu_5shot" in name else fact["num_fewshot"]
                assert str(found.conditions["prompt"]) == f"{shots}-shot"


def test_every_samples_file_is_evidence(result, expected):
    for name in (name for name in expected if name.endswith(".jsonl")):
        for fact in expected[name]["facts"]:
            examples = result(name.rpartition("/")[0], fact["task"], fact["metric"]).evidence.to_pandas()
            scores = examples["total" if "total" in examples else "score"]
            assert (len(scores), scores.mean()) == (fact["n"], pytest.approx(fact["row_mean"]))


def test_every_inspect_result_adds_up_from_its_samples(readings):
    for run in (run for name, reading in readings.items() if "inspect/" in name for run in reading.runs):
        for found in run.results:
            assert found.evidence.to_pandas()["total"].mean() == pytest.approx(found.value)


def test_pythia_checkpoints_compare_and_form_one_trend(readings, judged):
    runs = [reading.runs[0] for name, reading in readings.items() if "70m_steps" in name]
    for first, second in itertools.pairwise(run.shown() for run in runs):
        assert {judged(first[key], second[key])[0] for key in first} == {"comparable"}
    (line,) = trend(runs, "lambada_openai", "perplexity", by="step")
    assert [[point.x for point in segment.points] for segment in line.segments] == [[0, 1000, 13000, 143000]]


@pytest.mark.parametrize(
    ("files", "dataset", "metric", "verdict", "fields"),
    [
        (
            ("truthfulqa_full", "truthfulqa_limit20"),
            "truthfulqa_gen",
            "bleu_acc",
            "incomparable",
            ["sample_count"],
        ),
        (("mmlu_0shot", "mmlu_5shot"), "mmlu", "acc", "comparable", []),
        (("mmlu_0shot", "mmlu_5shot"), "mmlu_anatomy", "acc", "comparable", []),
        (("opt125m", "70m_5shot"), "lambada_openai", "acc", "confounded", ["model", "prompt"]),
        (("opt125m", "70m_step143000"), "lambada_openai", "perplexity", "comparable", []),
        (("mmlu_0shot", "v04_lambada"), "lambada_openai", "perplexity", "comparable", []),
        (("opt125m", "v04_lambada"), "lambada_openai", "acc", "incomparable", ["scorer"]),
        (
            ("T20-28-43", "T20-55-03"),
            "nl2foam_perplexity_original",
            "bits_per_byte",
            "incomparable",
            ["context"],
        ),
        (("arc_qwen", "arc_sonnet"), "inspect_evals/arc_easy", "accuracy", "incomparable", ["sample_count"]),
    ],
)
def test_verdicts(result, judged, files, dataset, metric, verdict, fields):
    assert judged(*(result(file, dataset, metric) for file in files)) == (verdict, fields)
