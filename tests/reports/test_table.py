from dataclasses import replace

import pytest

from evalcore.analysis.table import choose_table
from evalcore.errors import EvalcoreError
from evalcore.protocol import Setting
from evalcore.reports.table.building import lay_out
from evalcore.reports.table.settings import differing_settings

from support.review_runs import make_run, reported, week_of_runs


def week_table(**options):
    baseline, *others = week_of_runs().values()
    return choose_table(baseline, others, **options)


def column(layout, metric):
    index = [heading.key.metric for heading in layout.metrics].index(metric)
    return {run.title: row[index] for run, row in zip(layout.runs, layout.cells, strict=True) if row[index]}


def test_a_better_looking_grey_is_neither_bold_nor_given_a_delta():
    cells = column(lay_out(week_table()), "perplexity")
    assert cells["subset"].record["value"] < cells["gain"].record["value"]
    assert [name for name, cell in cells.items() if cell.best] == ["gain"]
    assert (cells["subset"].delta, cells["subset"].n) == ("", "n = 25")
    assert cells["undocumented"].change.endswith(" ?")


@pytest.mark.parametrize("transposed", [False, True])
def test_footnotes_are_numbered_in_reading_order_and_shared(transposed):
    layout = lay_out(week_table(), transposed=transposed)
    marks = [cell.footnote for _, cells in layout.lines() for cell in cells if cell and cell.footnote]
    assert list(dict.fromkeys(marks)) == list(range(1, len(layout.footnotes) + 1))
    assert len(marks) > len(layout.footnotes)


def test_columns_come_in_the_order_in_which_they_are_named():
    table = week_table(metrics=["top_*", "correct_rate", "perplexity"], datasets=["quiz", "stories"])
    assert [column.key.metric for column in table.columns] == ["correct_rate", "top_1_accuracy", "perplexity"]


def test_an_unknown_column_is_answered_with_those_that_exist():
    with pytest.raises(EvalcoreError, match=r"metric 'ppl'\. They have correct_rate, perplexity"):
        week_table(metrics=["ppl"])
    with pytest.raises(EvalcoreError, match="has perplexity on quiz"):
        week_table(metrics=["perplexity"], datasets=["quiz"])


def test_subtasks_fold_under_their_group_unless_asked_for():
    results = [
        reported(0.5, dataset="mmlu"),
        reported(0.4, dataset="anatomy", details={"group": "mmlu"}),
        reported(0.3, dataset="orphan", details={"group": "absent"}),
    ]
    baseline, candidate = make_run("a", results), make_run("b", results)

    def datasets(**options):
        return [column.key.dataset for column in choose_table(baseline, [candidate], **options).columns]

    assert datasets() == ["mmlu", "orphan"]
    assert datasets(subtasks=True) == ["mmlu", "anatomy", "orphan"]
    assert datasets(datasets=["anatomy"]) == ["anatomy"]
    assert "Not shown: 1 subtask of the groups here." in lay_out(choose_table(baseline, [candidate])).legend


def test_a_declared_field_is_marked_in_a_footnote_and_in_the_signature():
    measured = reported(0.5)
    declared = replace(measured, protocol={**measured.protocol, "scorer": Setting("scorer", declared=True)})
    layout = lay_out(choose_table(make_run("a", [declared]), [make_run("b", [measured])]))
    assert layout.footnotes == ["Declared, not measured: scorer."]
    assert layout.metrics[0].signature.endswith("scorer:scorer (declared)")


def test_runs_of_one_name_are_told_apart():
    runs = [make_run("same", [reported(0.5)], day=day) for day in range(2)]
    titles = [heading.title for heading in lay_out(choose_table(runs[0], runs[1:])).runs]
    assert titles == [f"same ({run.run_id[:8]})" for run in runs]


def test_results_without_a_baseline_are_still_not_left_to_look_alike():
    first = reported(0.5, metric="new")
    other = replace(first, protocol={**first.protocol, "scorer": Setting("lenient")})
    runs = [make_run("a", [first]), make_run("b", [other])]
    layout = lay_out(choose_table(make_run("base", [reported(1)]), runs))
    assert [cell.verdict for cell in column(layout, "new").values()] == ["incomparable"] * 2
    assert "scorer differs (b: lenient; here: " in layout.footnotes[0]
    runs.append(make_run("c", [first]))
    layout = lay_out(choose_table(make_run("base", [reported(1)]), runs))
    assert [cell.is_grey for cell in column(layout, "new").values()] == [False, True, False]


@pytest.mark.parametrize("transposed", [False, True])
def test_parts_hold_every_cell_once_and_each_begins_with_the_baseline(transposed):
    layout = lay_out(week_table(), transposed=transposed)
    parts = list(layout.parts(columns=3, lines=3))
    assert all(part.runs[0].is_baseline and len(part.across) <= 3 >= len(part.lines()) for part in parts)
    found = [(cell.reference, cell.key) for part in parts for cell in part.every_cell() if cell.verdict]
    assert sorted(found) == sorted((cell.reference, cell.key) for cell in layout.every_cell() if cell.verdict)


def test_only_the_settings_that_differ_are_listed():
    differing = differing_settings(week_table())
    names = [heading.title for heading in differing.runs]
    found = {
        setting.field: {name: value for name, value in zip(names, setting.values, strict=True) if value}
        for setting in differing.settings
    }
    assert list(found) == ["model", "prompt", "tokenizer", "context", "sample count"]
    assert found["prompt"] == {"base": "plain", "two-changes": "terse"}
    assert found["context"] == {"base": "full", "undocumented": "not recorded"}
