"""Curves: smoothing, thinning, means over seeds, and the rule."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalcore.analysis.curves.groups import replicates
from evalcore.analysis.curves.plots import plots
from evalcore.analysis.curves.series import Curve, smooth, thin
from evalcore.protocol import Scheme, Setting, fingerprint
from evalcore.result import Direction, Metric, Result
from evalcore.run import Run

LOSS = Metric("loss", "loss", Direction.LOWER, protocol=("tokenizer",))
quick = settings(max_examples=60, derandomize=True, deadline=None)
finite = st.floats(-1e6, 1e6)
anything = st.one_of(finite, finite, finite, st.sampled_from([math.nan, math.inf, -math.inf]))


def trained(name, values, *, steps=None, seed=0, lr="0.1", tokenizer="a", status="FINISHED"):
    steps = np.array(range(1, len(values) + 1) if steps is None else steps)
    last = Result(
        definition=LOSS,
        dataset="text",
        value=float(values[-1]),
        step=int(steps[-1]),
        seed=seed,
        protocol={"tokenizer": Setting(tokenizer)} if tokenizer else {},
    )
    run = Run(name=name, run_id=name, results=(last,), params={"lr": lr}, status=status)
    return run, Curve(name, name, 1000, last, steps, 1000 + 500 * steps, np.array(values, float))


def plot_of(*pairs, **options):
    runs, curves = zip(*pairs, strict=True)
    (plot,) = plots(replicates(runs), curves, **options)
    return plot


@quick
@given(st.lists(anything, max_size=40), st.sampled_from([0.6, 0.9, 0.999]))
def test_smoothing_is_the_adjusted_ewm_of_each_finite_stretch(values, weight):
    series = pd.Series(values, dtype=float)
    sound = np.isfinite(series)
    expected = series.copy()
    for _, stretch in series[sound].groupby((~sound).cumsum()[sound]):
        expected[stretch.index] = stretch.ewm(alpha=1 - weight, adjust=True).mean()
    np.testing.assert_allclose(smooth(np.array(values), weight), expected, rtol=1e-9, atol=1e-6)


@quick
@given(st.lists(anything, min_size=1, max_size=30), st.integers(1, 6), st.integers(0, 99))
def test_thinning_keeps_each_buckets_extremes_and_gaps(some, buckets, seed):
    values = np.random.default_rng(seed).choice(some, 20 * buckets + 1)
    kept = thin(np.arange(len(values), dtype=float), values, buckets)
    assert (kept[0], kept[-1]) == (0, len(values) - 1)
    assert (np.diff(kept) > 0).all()
    assert len(kept) <= 3 * buckets + 2
    for start in range(0, 20 * buckets, 20):
        # A point on the edge between two buckets may fall in either.
        inner, near = values[start + 1 : start + 20], values[kept[(kept >= start) & (kept <= start + 20)]]
        assert np.isfinite(inner).all() or not np.isfinite(near).all()
        for value in inner[np.isfinite(inner)]:
            assert near[np.isfinite(near)].min() <= value <= near[np.isfinite(near)].max()


@quick
@given(
    st.lists(st.tuples(st.floats(1, 5), st.integers(16, 30), st.sampled_from([1, 2])), min_size=2, max_size=4)
)
def test_the_mean_of_level_seeds_is_level_wherever_they_stop(seeds):
    pairs = [
        trained(f"s{seed}", [level] * (end // every), steps=range(every, end + 1, every), seed=seed)
        for seed, (level, end, every) in enumerate(seeds)
    ]
    (line,) = plot_of(*pairs).lines
    levels = [level for level, _, _ in seeds]
    for weight in (0, 0.9):
        for drawn, expected in zip(line.smoothed(weight), (np.mean, min, max), strict=True):
            np.testing.assert_allclose(drawn, expected(levels))
    assert all({line.best.step, line.last.step} <= set(curve.steps) for _, curve in pairs)


def test_failed_and_diverged_seeds_are_drawn_apart():
    plot = plot_of(
        trained("a", [4, 2, 3], seed=0),
        trained("b", [6, 4, 5], seed=1),
        trained("c", [0.1, 0.1], seed=2, status="FAILED"),
        trained("d", [5, 0.1, math.nan], seed=3),
        trained("e", [5, 90, 9000], seed=4),
    )
    mean, *apart = plot.lines
    assert mean.values.tolist() == [5, 3, 4]
    assert (mean.best.value, mean.best.reference) == (3, "a@2+b@2")
    assert {line.runs[0].name: line.fate for line in apart} == {
        "c": "failed",
        "d": "diverged",
        "e": "diverged",
    }
    assert plot.contenders == [mean]


def test_a_passing_nan_is_a_gap_in_the_mean_and_not_the_other_seeds_value():
    (line,) = plot_of(trained("a", [4, math.nan, 2]), trained("b", [6, 1, 4], seed=1)).lines
    np.testing.assert_array_equal(line.values, [5, math.nan, 3])
    assert line.best.step == 3


def test_a_step_that_was_logged_again_counts_as_it_was_last():
    (line,) = plot_of(trained("a", [4, 1, 3, 2], steps=[1, 2, 2, 3])).lines
    assert (len(line.values), line.best.value, line.at(2).value) == (4, 2, 3)


def test_seeds_under_two_tokenizers_are_not_averaged():
    plot = plot_of(
        trained("a", [4, 3]), trained("b", [6, 5], seed=1), trained("c", [1, 1], seed=2, tokenizer="b")
    )
    assert [(line.values.tolist(), line.is_grey) for line in plot.lines] == [([5, 4], False), ([1, 1], True)]


def test_the_baselines_protocol_wins_over_the_usual_one():
    pairs = [
        trained(name, [2, 1], lr=str(lr), tokenizer=name[0]) for lr, name in enumerate(["a1", "a2", "b1"])
    ]
    for baseline, grey in ((None, {"lr=2"}), (pairs[2][0], {"lr=0", "lr=1"})):
        assert {line.name for line in plot_of(*pairs, baseline=baseline).lines if line.is_grey} == grey


@quick
@given(st.lists(st.sampled_from(["", "a", "b"]), min_size=2, max_size=6), st.booleans())
def test_no_two_lines_in_colour_are_known_to_differ(tokenizers, is_pinned):
    pairs = [trained(f"r{n}", [2, 1], lr=str(n), tokenizer=each) for n, each in enumerate(tokenizers)]
    lines = plot_of(*pairs, baseline=pairs[0][0] if is_pinned else None).lines
    known = [(line.result.protocol.get("tokenizer"), line.is_grey) for line in lines]
    assert len({setting for setting, is_grey in known if setting and not is_grey}) == any(tokenizers)
    assert not any(is_grey for setting, is_grey in known if setting is None)


def test_a_line_breaks_where_its_protocol_changes():
    run, curve = trained("a", [4, 3, 1, 0.5])
    results = tuple(
        replace(curve.last, step=step, protocol={"tokenizer": Setting(name)})
        for step, name in enumerate("aabb", 1)
    )
    plot = plot_of((replace(run, results=results), replace(curve, results=results, last=results[-1])))
    assert sorted(line.steps.tolist() for line in plot.lines) == [[1, 2], [3, 4]]
    assert [line.is_grey for line in plot.lines] == [False, True]


def test_time_and_tokens_place_each_point():
    first, second, third = (trained(name, [4, 3, 2, 1], lr=name) for name in "123")
    assert plot_of(first, by="time").lines[0].x.tolist() == [0.5, 1, 1.5, 2]
    seen, by_batch = trained("1", [200, 900], steps=[2, 3])[1], trained("2", [90, 70, 95, 99])[1]
    plot = plot_of(first, second, third, by="tokens", counts=[seen, by_batch])
    assert [line.x.tolist() for line in plot.lines] == [pytest.approx([100, 200, 900])]
    assert ([run.name for run in plot.unplaced], [run.name for run in plot.cut]) == (["2", "3"], ["1"])


def test_groups_are_named_by_what_differs_and_an_odd_one_by_its_name_too():
    runs = [trained(f"run-{lr}", [1], lr=lr)[0] for lr in ("0.01", "3e-05", "0.5")]
    runs = [
        replace(run, params={**run.params, "start": "tuned" if "0.5" in run.name else "no"}) for run in runs
    ]
    assert [group.name for group in replicates(runs)] == ["lr=3e-05", "lr=0.01", "lr=0.5 run-0.5"]


def test_results_that_were_logged_together_take_their_times_from_a_training_log():
    run, log = trained("a", [4, 3, 2, 1])
    afterwards = run, replace(log, times=np.full(4, 10**9))
    assert plot_of(afterwards, by="time", counts=[log]).lines[0].x.tolist() == [0.5, 1, 1.5, 2]
    assert plot_of(afterwards, by="time").unplaced == (run,)


def evaluated(name, step, value, *, weights, seed=0):
    run, curve = trained(name, [value], steps=[step], seed=seed)
    model = Setting("net", (fingerprint(next(iter(Scheme)), [weights]),))
    result = replace(curve.last, conditions={"model": model})
    return replace(run, model="net", results=(result,)), replace(curve, last=result, results=(result,))


def test_a_job_for_each_checkpoint_makes_one_curve_and_each_point_names_its_own():
    values = {("a", 1): 5, ("a", 2): 1, ("a", 3): 4, ("b", 1): 7, ("b", 2): 3, ("b", 3): 6}
    jobs = [
        evaluated(f"{seed}{step}", step, value, weights=f"{seed}{step}", seed=ord(seed))
        for (seed, step), value in values.items()
    ]
    (line,) = plot_of(*jobs).lines
    assert (line.values.tolist(), line.best.reference) == ([6, 2, 5], "a2@2+b2@2")


def test_two_trainings_under_one_name_are_not_joined():
    jobs = [evaluated(name, int(name[1]), 1, weights=name) for name in ("x1", "y1", "x2")]
    assert [len(line.steps) for line in plot_of(*jobs).lines] == [1, 1, 1]
