import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import evalcore as ec
from evalcore.analysis.seeds import fold_results
from evalcore.importers.reported import dataset_setting

BEFORE = np.random.default_rng(0).uniform(size=(3, 200)) + np.c_[[0, 3, 9]]
AFTER = BEFORE + np.random.default_rng(1).uniform(-0.3, 0.33, (3, 200))


def tasks(rows, names="abc", **options):
    return [
        ec.mean_score(
            row,
            **{
                "name": "reward",
                "prompt_ids": [f"{name}{number}" for number in range(len(row))],
                "dataset": name,
                **options,
            },
        )
        for name, row in zip(names, rows, strict=False)
    ]


def suite(results, **options):
    return ec.suite_average(results, name="core", **options)


@given(st.lists(st.floats(0.1, 10), min_size=3, max_size=3))
def test_independent_members_add_their_variances(weights):
    shares = np.array(weights) / sum(weights)
    found = ec.compare(
        suite(tasks(BEFORE), weights=weights), suite(tasks(AFTER)[::-1], weights=weights[::-1])
    )
    assert found.baseline.value == pytest.approx(shares @ BEFORE.mean(axis=1))
    assert found.baseline.stderr == pytest.approx(math.hypot(*shares * stats.sem(BEFORE, axis=1)))
    error = math.hypot(*shares * stats.sem(AFTER - BEFORE, axis=1))
    assert found.p_value == pytest.approx(2 * stats.t.sf(abs(found.delta) / error, 199), rel=1e-4)


@pytest.mark.parametrize("datasets", ["aa", "ab"])
@pytest.mark.parametrize("ids", [range(200), [f"q{row}" for row in range(200)]])
def test_members_that_share_examples_are_tested_as_each_examples_mean(datasets, ids):
    def graders(rows):
        return suite(
            ec.mean_score(values, name=f"grader {place}", prompt_ids=ids, dataset=datasets[place])
            for place, values in enumerate([rows[0], rows[0] + rows[1]])
        )

    before, after = (rows[0] + rows[1] / 2 for rows in (BEFORE, AFTER))
    found = ec.compare(graders(BEFORE), graders(AFTER))
    assert found.baseline.stderr == pytest.approx(stats.sem(before))
    assert found.p_value == pytest.approx(stats.ttest_rel(before, after).pvalue, rel=1e-4)


def test_without_evidence_one_datasets_errors_add_up_as_do_a_groups_and_its_tasks():
    first, second = (replace(each, evidence=None) for each in tasks(BEFORE[:2]))
    added = (first.stderr + second.stderr) / 2
    assert suite([first, replace(second, dataset="a", variant="strict")]).stderr == pytest.approx(added)
    assert suite([first, replace(second, details={"subtasks": ["a"]})]).stderr == pytest.approx(added)
    assert suite([first, replace(second, stderr=None, low=None, high=None)]).low is None


def test_imported_tasks_of_one_repository_are_independent_and_keep_their_protocol():
    def imported(split):
        return [
            replace(
                each,
                evidence=None,
                protocol={
                    **each.protocol,
                    "dataset": dataset_setting(
                        each.dataset, {"subset": each.dataset, "split": split}, repository="lab/exam"
                    ),
                },
            )
            for each in tasks(BEFORE)
        ]

    assert suite(imported("test")).stderr == pytest.approx(math.hypot(*stats.sem(BEFORE, axis=1)) / 3)
    assert ec.compare(suite(imported("test")), suite(imported("dev"))).reasons[0].field == "dataset"


def test_other_members_are_grey_and_bridged_on_those_measured_alike():
    baseline, expected = suite(tasks(BEFORE)), ec.compare(suite(tasks(BEFORE[:2])), suite(tasks(AFTER[:2])))
    for field, last in [
        ("members", []),
        ("members", tasks(AFTER[2:], "d")),
        ("scorer", tasks(AFTER[2:], "c", scorer="other")),
        ("sample_count", tasks(AFTER[2:, :50], "c")),
    ]:
        found = ec.compare(baseline, suite(tasks(AFTER[:2]) + last))
        assert (found.verdict, [reason.field for reason in found.reasons]) == ("incomparable", [field])
        assert "reward on c" in str(found.reasons[0])
        assert (found.bridge.kind, found.bridge.label) == (
            "shared_members",
            "both on the 2 members that they share",
        )
        assert (found.bridge.delta, found.bridge.p_value) == pytest.approx((expected.delta, expected.p_value))
    alone = ec.compare(baseline, suite(tasks(AFTER, "axy"))).bridge
    assert alone.p_value == pytest.approx(stats.ttest_rel(BEFORE[0], AFTER[0]).pvalue)
    assert ec.compare(baseline, suite(tasks(AFTER, "xyz"))).bridge is None
    assert ec.compare(baseline, suite(tasks(AFTER), weights=[1, 1, 2])).reasons[0].field == "members"
    own = (suite(tasks(BEFORE[:count]), protocol={"edition": count}) for count in (2, 3))
    assert ec.compare(*own).bridge is None


def test_a_members_unknown_protocol_and_its_conditions_count():
    def changed(rows, **fields):
        first, *rest = tasks(rows)
        return suite([replace(first, **fields), *rest])

    assert ec.compare(changed(BEFORE, protocol={}), changed(AFTER, protocol={})).verdict == "unverified"
    sides = (
        changed(rows, conditions={"model": ec.Setting(name), "prompt": ec.Setting(name)})
        for name, rows in {"old": BEFORE, "new": AFTER}.items()
    )
    assert ec.compare(*sides).verdict == "confounded"


def test_seeds_of_a_mixed_suite_are_paired_member_by_member():
    def mixed(gain, count=3):
        corpus = ec.corpus_score(
            lambda outputs, _: outputs.mean(), BEFORE[2] + gain, range(200), name="bleu", scorer="s"
        )
        return suite([corpus, *tasks(BEFORE + gain)][:count])

    def seeds(gain, count=3):
        return fold_results([mixed(gain + step, count) for step in (0, 0.001, 0.002)], "abc")

    found = ec.compare(seeds(0), seeds(0.02))
    assert (found.outcome, found.about) == ("better", "recipe")
    assert ec.compare(seeds(0), seeds(0.001)).outcome == "inconclusive"
    bridge = ec.compare(seeds(0), seeds(0.02, count=4)).bridge
    assert bridge.delta == pytest.approx(0.02)
    assert "blind to their spread" in bridge.label


@pytest.mark.parametrize(
    ("members", "weights", "message"),
    [
        (tasks(BEFORE[:1]), None, "at least 2 results"),
        (tasks(BEFORE, "aab"), None, "reward on a is in the suite 2 times"),
        (tasks(BEFORE[:1]) + tasks(BEFORE[:1], name="loss"), None, "one direction"),
        ([0.5, 0.7], None, "are Results, but got float"),
        (tasks(BEFORE), [1, 2], "weights has 2 entries"),
        (tasks(BEFORE), {1: 5, 2: 5, 3: 5}, "not a dict"),
        (tasks(BEFORE), [1, 2, "3"], "numbers above 0"),
        (
            [replace(each, step=step) for step, each in enumerate(tasks(BEFORE))],
            None,
            "one model at one step",
        ),
    ],
)
def test_bad_input_is_named(members, weights, message):
    with pytest.raises(ec.EvalcoreError, match=message):
        suite(members, weights=weights)
