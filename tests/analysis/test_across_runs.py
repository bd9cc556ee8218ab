"""Tables, seeds, leaderboards, trends and changed examples."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import evalcore as ec
from evalcore.analysis.candidates import build_candidates
from evalcore.analysis.leaderboard import leaderboard
from evalcore.analysis.table import compare_runs
from evalcore.analysis.trends import trend
from evalcore.comparison.changes import example_changes
from evalcore.comparison.difference import spread

from support.measured import images, language, rate, run, under, without

METRIC = "correct_rate"


def verdicts(table):
    return [{key.metric: cell.verdict for key, cell in row.cells.items()} for row in table.rows]


def test_a_table_judges_cell_by_cell():
    first, second = language(texts=True), language(1, split=1, texts=True)
    baseline = run("a", ec.perplexity(first), ec.bits_per_byte(first), rate())
    candidate = run("b", ec.perplexity(second), ec.bits_per_byte(second), ec.top_k_accuracy(second))
    table = compare_runs(baseline, [candidate, baseline, candidate])
    assert verdicts(table) == [
        {"perplexity": "incomparable", "bits_per_byte": "comparable", "top_1_accuracy": "no_baseline"}
    ]
    assert [column.key.metric for column in table.columns] == [
        "perplexity",
        "bits_per_byte",
        "top_1_accuracy",
        METRIC,
    ]


def test_the_same_data_under_another_name_shares_the_baselines_column():
    table = compare_runs(run("a", rate()), [run("b", rate(1, dataset="renamed"))])
    assert [column.key.dataset for column in table.columns] == ["probes"]
    assert verdicts(table) == [{METRIC: "comparable"}]


def test_each_variant_meets_the_one_that_was_measured_like_it():
    def windows(model, *sizes):
        results = [ec.perplexity(language(model, context=size)) for size in sizes]
        return run(str(model), results[0], replace(results[1], variant=sizes[1]))

    cells = compare_runs(windows(0, "1024", "128"), [windows(1, "128", "1024")]).rows[0].cells
    found = {
        key.variant: (cell.verdict, cell.candidate.protocol["context"].label) for key, cell in cells.items()
    }
    assert found == {"": ("comparable", "1024"), "128": ("comparable", "128")}


def test_a_grey_cell_is_never_the_best():
    candidates = [run("good", rate(1, chance=0.6)), run("grey", rate(2, chance=0.9, samples=3))]
    assert compare_runs(run("base", rate()), candidates).columns[0].best == {"id-good"}


def test_runs_that_each_compare_with_the_baseline_may_have_no_best():
    baseline = run("base", rate(), model="a", prompt="x")
    other_model = run("model", rate(1, chance=0.6), model="b", prompt="x")
    other_prompt = run("prompt", rate(2, chance=0.8), model="a", prompt="y")
    table = compare_runs(baseline, [other_model, other_prompt])
    assert verdicts(table) == [{METRIC: "comparable"}] * 2
    assert table.columns[0].best == set()


def test_filtering_rows_never_changes_a_claim():
    runs = [run(str(model), rate(model, chance=0.4 + model / 20)) for model in range(5)]
    whole = compare_runs(runs[0], runs[1:]).rows
    assert [compare_runs(runs[0], [one]).rows[0].cells for one in runs[1:]] == [row.cells for row in whole]


def replicates(model, chances):
    return [
        run(f"{model}-{seed}", rate(seed, rows=range(80), samples=12, chance=chance), model=model, seed=seed)
        for seed, chance in enumerate(chances)
    ]


def test_seeds_fold_into_a_mean_and_are_compared_by_welchs_test():
    before, after = replicates("a", [0.3, 0.4, 0.5]), replicates("b", [0.5, 0.6, 0.8, 0.7])
    values = [[one.results[0].value for one in side] for side in (before, after)]
    table = compare_runs(before[0], before[1:] + after)
    ((row, cell),) = [(row, cell) for row in table.rows for cell in row.cells.values()]
    assert (table.baseline.name, row.run.name) == ("a (3 seeds)", "b (4 seeds)")
    assert (cell.candidate.value, spread(cell.candidate)) == pytest.approx(
        (np.mean(values[1]), np.std(values[1], ddof=1))
    )
    expected = stats.ttest_ind(values[1], values[0], equal_var=False)
    assert (cell.p_value, cell.low, cell.high) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval()),
        abs=0.001,  # the examples add next to nothing
    )


def test_seeds_that_agree_cannot_outvote_a_small_test_set():
    def nearly_alike(model, right):
        outcomes = [np.isin(np.arange(100), [*right, *range(90, 90 + seed % 2)]) for seed in range(6)]
        results = (ec.behaviour_rate(found, prompt_ids=range(100), behaviour="correct") for found in outcomes)
        return [run(f"{model}{seed}", result, model=model, seed=seed) for seed, result in enumerate(results)]

    first, second = build_candidates(nearly_alike("a", range(40)) + nearly_alike("b", range(20, 63)))
    found = ec.compare(first.results[0], second.results[0])
    assert (found.outcome, found.delta) == ("inconclusive", pytest.approx(0.03))


def test_only_true_replicates_fold():
    runs = [
        run("first", rate(), model="a", seed=0),
        run("no seed", rate(1), model="a"),
        run("another protocol", rate(2, samples=3), model="a", seed=1),
        run("another prompt", rate(3), model="a", seed=2, prompt="x"),
        run("another step", rate(3), model="a", seed=3, step=10),
    ]
    assert [(each.name, each.members) for each in build_candidates(runs)] == [
        (each.name, ()) for each in runs
    ]


def test_two_seeds_can_still_be_compared_with_each_other():
    first, second = replicates("a", [0.4, 0.4])
    assert [row.run.name for row in compare_runs(first, [second]).rows] == ["a-1"]


def places(group):
    return [(placement.run.name, placement.rank, placement.tied) for placement in group.placements]


def test_a_leaderboard_ranks_within_a_protocol_and_marks_ties():
    runs = [
        run("weak", rate(chance=0.2)),
        run("other protocol", rate(chance=0.99, samples=3)),
        run("strong", rate(chance=0.8)),
        run("nearly as strong", rate(chance=0.79)),
        run("failed", replace(rate(), value=math.nan)),
        run("unknown", without(rate(chance=0.95), "scorer")),
    ]
    main, grey, unknown = leaderboard(runs, "probes", METRIC)
    assert places(main) == [
        ("strong", 1, True),
        ("nearly as strong", 1, True),
        ("weak", 3, False),
        ("failed", None, False),
    ]
    assert (main.verdict, grey.verdict, grey.reasons[0].field) == (
        "comparable",
        "incomparable",
        "sample_count",
    )
    assert (unknown.verdict, places(unknown)) == ("unverified", [("unknown", None, False)])


def test_a_metric_without_a_direction_never_ranks():
    (group,) = leaderboard([run(str(i), rate(i, direction="none")) for i in range(3)], "probes", METRIC)
    assert [placement.rank for placement in group.placements] == [None] * 3


SETUPS = st.tuples(
    st.sampled_from("ab"), st.sampled_from(["x", "y", None]), st.sampled_from([1, 2]), st.sampled_from([3, 6])
)


@given(st.lists(SETUPS, min_size=1, max_size=8, unique=True))
def test_every_pair_in_a_ranked_group_is_comparable(setups):
    runs = [
        run(str(index), rate(index, samples=samples), model=model, prompt=prompt, sampling=sampling)
        for index, (model, prompt, sampling, samples) in enumerate(setups)
    ]
    groups = leaderboard(runs, "probes", METRIC)
    assert sum(group.size for group in groups) == len(runs)
    assert all(group.reasons for group in groups[1:])
    for group in groups:
        for first, second in itertools.combinations(group.placements, 2):
            assert ec.compare(first.result, second.result).verdict == "comparable"


def test_a_trend_breaks_where_the_protocol_changed():
    runs = [run(str(day), rate(day, samples=6 if day < 2 else 3), day=day) for day in (3, 0, 2, 1)]
    (line,) = trend(runs, "probes", METRIC, by="date")
    assert [[point.run.name for point in segment.points] for segment in line.segments] == [
        ["0", "1"],
        ["2", "3"],
    ]
    assert [reason.field for reason in line.segments[1].reasons] == ["sample_count"]


def test_checkpoints_form_one_line_whether_in_one_run_or_many():
    apart = [run(f"a{step}", rate(step), model="a", step=step) for step in (30, 10, 20)]
    together = replace(run("b"), results=tuple(under(rate(step), model="b", step=step) for step in (1, 2)))
    lines = trend([*apart, together], "probes", METRIC, by="step")
    steps = {
        line.name: [[point.x for point in segment.points] for segment in line.segments] for line in lines
    }
    assert steps == {"a": [[10, 20, 30]], "b": [[1, 2]]}


def test_examples_are_listed_worst_first_with_those_unmatched():
    def measure(outcomes):
        return ec.behaviour_rate(list(outcomes.values()), prompt_ids=list(outcomes), behaviour="correct")

    before = measure({"same": [1, 0], "gain": [0, 0], "slip": [1, 1], "fall": [1, 1], "dropped": [1, 1]})
    after = measure({"fall": [0, 0], "slip": [1, 0], "gain": [1, 1], "same": [0, 1]})
    frame = example_changes(ec.compare(before, after)).frame
    assert list(zip(frame["id"], frame["change"], frame["delta"].fillna(9), strict=True)) == [
        ("fall", "worse", -1),
        ("slip", "worse", -0.5),
        ("gain", "better", 1),
        ("dropped", "unmatched", 9),
        ("same", "same", 0),
    ]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: (rate(scorer="a"), rate(scorer="b")), "cannot be compared"),
        (lambda: (rate(), replace(rate(), evidence=None)), "logged without its examples"),
        (lambda: (ec.fid(**images()), ec.fid(**images(1))), "whole set"),
        (lambda: (None, rate()), "no such result"),
    ],
)
def test_examples_that_cannot_be_listed_say_why(make, message):
    with pytest.raises(ec.EvalcoreError, match=message):
        example_changes(ec.compare(*make()))


def folded(results):
    (mean,) = build_candidates(run(f"a{seed}", one, model="a", seed=seed) for seed, one in enumerate(results))
    return mean.results[0]


def test_folding_seeds_causes_no_grey():
    mean = folded(ec.perplexity(language(seed, shift=False)) for seed in range(3))
    assert ec.compare(under(ec.perplexity(language()), model="b"), mean).verdict == "comparable"


def test_a_mean_keeps_only_the_notes_that_hold_for_every_seed():
    mean = folded([replace(rate(), notes=("Mine.", "Ours.")), replace(rate(1), notes=("Ours.",))])
    assert mean.notes == ("Ours.",)


def test_a_bridge_says_when_it_cannot_see_the_spread_of_seeds():
    baseline = under(rate(), model="b")
    fewer_prompts = ec.compare(baseline, folded(rate(seed, rows=range(20)) for seed in range(3))).bridge
    fewer_samples = ec.compare(baseline, folded(rate(seed, samples=3) for seed in range(3))).bridge
    assert "blind to their spread" in fewer_prompts.label
    assert "seeds" in fewer_samples.method
    assert "blind" not in fewer_samples.label


def test_a_cell_never_stands_under_a_baseline_that_it_was_not_compared_with():
    def variants(name, *contexts):
        results = [ec.perplexity(language(context=context)) for context in contexts]
        return run(name, results[0], replace(results[1], variant="second"))

    table = compare_runs(variants("a", "1024", "128"), [variants("b", "1024", "1024")])
    for column in table.columns:
        cell = table.rows[0].cells.get(column.key)
        assert cell is None or column.baseline is None or cell.baseline == column.baseline
