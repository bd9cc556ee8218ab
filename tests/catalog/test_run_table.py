import math
import operator
import random
from dataclasses import replace

import pytest

import evalcore as ec
from evalcore.catalog import FullCatalog, metric_column
from evalcore.result import ResultKey

from support.stores import client_of, plain_run, rate

SWEEP = {
    "a": ({"lr": "0.001", "optimizer": "AdamW", "layers": 10, "an/odd key": "it's"}, {"val/Loss": 2.5}),
    "b": ({"lr": "1e-3", "optimizer": "sgd", "layers": 9}, {"val/Loss": math.nan, "lr": 0.5}),
    "c": ({"lr": "3e-4", "optimizer": "adamw", "layers": "None"}, {"val/Loss": 10.0}),
    "d": ({"lr": "0.01", "layers": 100}, {}),
}


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    uri = f"sqlite:///{tmp_path_factory.mktemp('sweep')}/mlflow.db"
    client = client_of(uri)
    parent = plain_run(client, "sweep", {})
    for name, (params, metrics) in SWEEP.items():
        tags = {"owner": name * 2} | ({} if name == "d" else {"mlflow.parentRunId": parent})
        plain_run(client, name, metrics, params=params | {"epochs": 3}, tags=tags, step=5)
    own = [replace(rate(events), step=step) for step, events in ((1, 9), (2, 2))]
    ec.log(*own, rate(5, dataset="other"), run_name="own", experiment="evals", tracking_uri=uri)
    return uri


@pytest.fixture(scope="module")
def catalog(uri):
    with FullCatalog(uri) as opened:
        yield opened


def names(catalog, **options):
    return [row.name for row in catalog.run_table(**options).rows]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("lr < 1e-3 and optimizer = adamw", "c"),
        ("lr = .001", "a b"),
        ("lr = '1e-3'", "b"),
        ("metrics.lr>0.1", "b"),
        ("layers > 9", "a d"),
        ("layers = none", "c"),
        ("optimizer != adamw", "b"),
        ("not optimizer == adamw", "b d own sweep"),
        ("optimizer = sgd OR layers = 10 AND lr > 1", "b"),
        ("(optimizer = sgd or layers = 10) and lr <= 0.001", "a b"),
        ("layers in (9, 100.0, None)", "b c d"),
        ("layers not in (9, 100)", "a c"),
        ("val/Loss > 3", "c"),
        ("val/loss = nan", "b"),
        ("val/loss exists", "a b c"),
        ("lr exists and not optimizer exists", "d"),
        ("tags.owner contains B or name = own", "b own"),
        ('params.`an/odd key` = "it\'s"', "a"),
        ("refusal_rate > 0.8", ""),
        ("refusal_rate = 0.5", "own"),
        ("`refusal_rate on probes` < 0.3", "own"),
        ("started < 2001-01-01 or evals > 1", "own"),
        ('optimizer = "x\'); DROP TABLE runs; -- \udce9"', ""),
        ("  ", "a b c d own sweep"),
    ],
)
def test_a_filter_chooses_runs(catalog, where, expected):
    assert sorted(catalog.runs(where=where)["name"]) == expected.split()


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("optimiser = sgd", "named 'optimiser'. The closest names are 'optimizer'"),
        ("lr <", "needs a value after '<', but ends there"),
        ("lr 3", "needs one of =.* after 'lr', but has '3'"),
        ("lr < small", "'small', which is not a number"),
        ("optimizer = adam w", "Put quotes around"),
        ("(lr = 1", r"needs `\)`"),
        ("optimizer = 'sgd", "never closed"),
        ("= 1", "at its start"),
        ("started > today", "no date"),
        ("val/loss contains 1", "is for text"),
        ("(" * 5000, "too long"),
    ],
)
def test_a_bad_filter_says_what_is_wrong(catalog, where, message):
    with pytest.raises(ec.EvalcoreError, match=message):
        catalog.count_runs(where=where)


def test_random_filters_agree_with_python(catalog):
    rng = random.Random(0)
    tests = {"<": operator.lt, ">=": operator.ge, "=": operator.eq, "!=": operator.ne}
    rates = {name: float(params["lr"]) for name, (params, _) in SWEEP.items()}

    def made(depth):
        if not depth:
            symbol, value = rng.choice(list(tests)), rng.choice([3e-4, 1e-3, 0.005])
            return f"lr{symbol}{value}", {name for name in rates if tests[symbol](rates[name], value)}
        (left, first), (right, second) = made(depth - 1), made(rng.randrange(depth))
        return rng.choice(
            [(f"({left} or {right})", first | second), (f"({left} and not {right})", first - second)]
        )

    for where, expected in (made(3) for _ in range(15)):
        assert set(catalog.runs(where=where)["name"]) == expected, where


def test_numbers_sort_as_numbers_and_gaps_come_last(catalog):
    assert names(catalog, sort="layers", where="lr exists") == ["b", "a", "d", "c"]
    assert names(catalog, sort="layers", descending=True, where="lr exists") == ["d", "a", "b", "c"]
    assert names(catalog, sort="val/loss", descending=True, where="lr exists") == ["c", "a", "b", "d"]
    assert names(catalog) == ["own", "d", "c", "b", "a", "sweep"]


def test_a_page_has_its_cells_and_the_whole_count(catalog):
    table = catalog.run_table(["lr", "val/loss", "owner", "metrics.lr"], sort="name", limit=2, offset=2)
    assert [list(row.values.values()) for row in table.rows] == [
        ["3e-4", 10, "cc", None],
        ["0.01", None, "dd", None],
    ]
    assert (table.total, table.series["val/loss"]) == (6, ("unnamed", "val/loss", ""))
    assert math.isnan(catalog.run_table(["val/loss"], where="name = b").rows[0].values["val/loss"])
    past_the_end, empty = catalog.run_table(offset=9), catalog.run_table(["lr"], search="none such")
    assert (past_the_end.rows, past_the_end.total, empty.rows, empty.total) == ([], 6, [], 0)


def test_a_column_never_mixes_datasets(catalog):
    with pytest.raises(ec.EvalcoreError, match=r"Choose among 'metrics\.refusal_rate on other'"):
        catalog.run_table(["refusal_rate"])
    name = metric_column(ResultKey("probes", "refusal_rate", ""))
    assert [row.values for row in catalog.run_table([name], experiment="evals").rows] == [{name: 0.2}]


def test_runs_group_by_a_param_or_their_parent(catalog):
    table = catalog.run_table(group_by="lr", sort="name", limit=3)
    assert [(g.label, g.runs) for g in table.groups] == [("3e-4", 1), ("0.001", 2), ("0.01", 1), (None, 2)]
    assert [(row.name, row.group.label) for row in table.rows] == [
        ("c", "3e-4"),
        ("a", "0.001"),
        ("b", "0.001"),
    ]
    table = catalog.run_table(group_by="parent", sort="name")
    assert [(group.label, group.runs) for group in table.groups] == [("sweep", 4), (None, 2)]
    assert [row.name for row in table.rows] == ["sweep", "a", "b", "c", "d", "own"]


def test_params_say_whether_they_vary(catalog):
    found = {
        each.key: (each.runs, each.varies, each.is_numeric) for each in catalog.params(where="lr = 1e-3")
    }
    assert found == {
        "an/odd key": (1, False, False),
        "epochs": (2, False, True),
        "layers": (2, True, True),
        "lr": (2, False, True),
        "optimizer": (2, True, False),
    }
    assert [(each.key, each.values) for each in catalog.tags()] == [("owner", 4)]


def test_the_runs_command_takes_a_filter(uri, cli):
    lines = cli("runs", "--where", "lr < 1e-3", "--tracking-uri", uri).output.splitlines()
    assert [line.split()[1] for line in lines[2:]] == ["c"]
    assert cli("runs", "--where", "lr <", "--tracking-uri", uri).exit_code == 2
