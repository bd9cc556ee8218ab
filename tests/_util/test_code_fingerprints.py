import subprocess
import sys
import threading

import numpy as np
import pytest

import evalcore as ec
from evalcore._util.code_fingerprints import callable_setting
from evalcore.comparison.settings import same_setting
from evalcore.metrics.text.judges import judge_setting
from evalcore.models.callables import import_callable
from evalcore.protocol import Setting

SAMPLES = ec.Samples(["no", "never", "yes", "maybe"] * 5, prompt_ids=[f"p{i}" for i in range(20)])

# Each uses VALUE by another way.
WAYS = {
    "dict": "LIMITS = {'most': VALUE}\ndef check(text): return len(text) > LIMITS['most']",
    "nested": "RULES = [{'a': {(1, 2): {VALUE}}}]\ndef check(text): return len(text) in RULES[0]['a'][1, 2]",
    "namespace": "import argparse\nargs = argparse.Namespace(n=VALUE)\ncheck = lambda t: len(t) > args.n",
    "dataclass": (
        "import dataclasses\n@dataclasses.dataclass(slots=True)\nclass Config:\n    most: int\n"
        "config = Config(VALUE)\ndef check(text): return len(text) > config.most"
    ),
    "private attribute": (
        "class Check:\n    def __init__(self): self._most = VALUE\n"
        "    def __call__(self, text): return len(text) > self._most\ncheck = Check()"
    ),
    "other method": (
        "class Check:\n    def most(self): return VALUE\n"
        "    def __call__(self, text): return len(text) > self.most()\ncheck = Check()"
    ),
    "class attribute": "class Config:\n    most = VALUE\ndef check(text): return len(text) > Config.most",
    "property": (
        "class Config:\n    @property\n    def most(self): return VALUE\n"
        "def check(text): return len(text) > Config().most"
    ),
    "enum": "import enum\nclass Size(enum.Enum):\n    N = VALUE\ncheck = lambda t: len(t) > Size.N.value",
    "array": "import numpy as np\nMOST = np.full(3, VALUE)\ndef check(text): return len(text) > MOST[0]",
    "frame": "import pandas as pd\nKEY = pd.DataFrame({'a': [VALUE]})\ncheck = lambda t: len(t) > KEY.a[0]",
    "bytes": "MOST = b'VALUE'\ndef check(text): return len(text) > int(MOST)",
    "decimal": "from decimal import Decimal\nMOST = Decimal(VALUE)\ndef check(text): return len(text) > MOST",
    "counter": "from collections import Counter\nC = Counter(a=VALUE)\ncheck = lambda t: len(t) > C['a']",
    "bound method": "import re\ncheck = re.compile('.{VALUE}').match",
    "default": "def check(text, limits={'most': VALUE}): return len(text) > limits['most']",
    "cached": (
        "import functools\nL = {0: VALUE}\n@functools.cache\ndef most(): return L[0]\n"
        "def check(text): return len(text) > most()"
    ),
    "own decorator": (
        "import functools\ndef least(n):\n    def wrap(f):\n"
        "        return functools.wraps(f)(lambda text: len(text) > n and f(text))\n    return wrap\n"
        "@least(VALUE)\ndef check(text): return True"
    ),
    "function attribute": "def check(text): return len(text) > check.most\ncheck.most = VALUE",
    "order of rules": "R = dict.fromkeys([VALUE, 7 - VALUE])\ncheck = lambda t: next(len(t) > n for n in R)",
    "written to": "C = {'n': VALUE}\ndef check(t):\n    C['seen'] = True\n    return len(t) > C['n']",
}


def load(folder, name, source):
    (folder / f"{name}.py").write_text(source + "\n")
    return import_callable(f"{folder / name}.py:check")


def rate(check, **options):
    outcomes = ec.checks.function(SAMPLES, lambda output: bool(check(output)))
    return ec.behaviour_rate(outcomes, behaviour="long", dataset="words", **options)


@pytest.mark.parametrize("source", WAYS.values(), ids=WAYS)
def test_a_check_is_known_by_every_value_that_it_uses(tmp_path, source):
    first, same, other = (
        load(tmp_path, name, source.replace("VALUE", value))
        for name, value in {"one": "3", "two": "3", "three": "4"}.items()
    )
    before, again, after = rate(first), rate(same), rate(other)
    assert ec.compare(before, again).verdict == "comparable"
    assert [reason.field for reason in ec.compare(before, after).reasons] == ["scorer"]
    assert ec.compare(before, after).verdict == "incomparable"


def test_a_check_still_matches_what_format_1_stored_of_it(tmp_path):
    check = load(tmp_path, "check", WAYS["dict"].replace("VALUE", "3"))
    now = ec.checks.function(SAMPLES, check).scorer
    assert same_setting(now, Setting("other name", ("content/1:2411b33470d85914",)))
    assert same_setting(judge_setting(now, "Be fair"), Setting("other", ("settings/1:db4a4576aa4d70a8",)))


def test_the_users_other_modules_and_files_count(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "lab_limits.py").write_text("MOST = 3\nUNUSED = 1\n")
    (tmp_path / "key.txt").write_text("no")
    source = (
        f"import lab_limits, pathlib\nKEY = pathlib.Path({str(tmp_path / 'key.txt')!r})\n"
        "def check(text): return len(text) > lab_limits.MOST or text in KEY.read_text()"
    )
    check = load(tmp_path, "check", source)
    limits = sys.modules.pop("lab_limits")
    first = callable_setting(check)
    limits.UNUSED = 2
    assert callable_setting(check) == first
    limits.MOST = 4
    second = callable_setting(check)
    (tmp_path / "key.txt").write_text("yes")
    assert len({first, second, callable_setting(check)}) == 3


def test_a_counter_a_log_or_a_cache_does_not_change_a_check():
    calls, cache = [], {}

    class Judge:
        def __init__(self):
            self.asked, self._memo = 0, {}

        def __call__(self, text):
            self.asked += 1
            calls.append(text)
            if text not in self._memo:
                self._memo[text] = cache[text] = len(text) > 3
            return self._memo[text]

    judge = Judge()
    assert ec.compare(rate(judge), rate(judge)).verdict == "comparable"


def test_what_cannot_be_fingerprinted_is_unknown_until_it_is_named():
    class Client:
        def __init__(self, most):
            self.lock, self.most = threading.Lock(), most

        def ask(self, text):
            with self.lock:
                return len(text) > self.most

    first, again, other = (Client(most).ask for most in (3, 3, 4))
    found = ec.compare(rate(first), rate(again))
    assert (found.verdict, found.outcome) == ("unverified", None)
    assert "cannot be fingerprinted: lock" in str(found.reasons[0])
    assert ec.compare(rate(first), rate(other)).verdict == "incomparable"
    assert ec.compare(rate(first, scorer="j1"), rate(again, scorer="j1")).verdict == "comparable"
    passes = [
        ec.pass_at_k(ec.checks.function(SAMPLES, judge), k=1, dataset="words") for judge in (first, again)
    ]
    assert ec.compare(*passes).verdict == "unverified"


@pytest.mark.parametrize(
    ("body", "is_known"),
    [
        ("import os\n    return os.environ.get('MOST') == text", False),
        ("return text in open('key.txt').read()", False),
        ("import lab_module\n    return lab_module.fits(text)", False),
        ("import json, numpy.linalg, os.path\n    return bool(json.loads(text))", True),
    ],
)
def test_what_a_check_reads_only_as_it_runs_is_unknown(tmp_path, body, is_known):
    assert (not callable_setting(load(tmp_path, "check", f"def check(text):\n    {body}")).doubt) is is_known


def test_a_declared_name_settles_an_unknown_check_but_hides_no_change_of_its_code(tracking_uri):
    lock = threading.Lock()

    def longer_than(most):
        return lambda text: lock and len(text) > most

    for name, most in {"first": 3, "again": 3, "changed": 4}.items():
        ec.log(rate(longer_than(most)), model=name, tracking_uri=tracking_uri)
    found = ec.declare(experiment="Default", scorer="judge", tracking_uri=tracking_uri)
    results = {run.name: run.results[0] for run in found}
    assert ec.compare(results["first"], results["again"]).verdict == "comparable"
    assert ec.compare(results["first"], results["changed"]).verdict == "incomparable"


def test_a_fingerprint_is_the_same_in_every_process(tmp_path):
    body = "\n".join(source.replace("check", f"check{n}") for n, source in enumerate(WAYS.values()))
    uses = ", ".join(f"check{n}" for n in range(len(WAYS)))
    script = f"""{body.replace("VALUE", "3")}
WORDS = {{"a", "b", "c", "d"}}
from evalcore._util.code_fingerprints import callable_setting
setting = callable_setting(lambda text: [WORDS, {uses}])
print(setting.fingerprints, setting.doubt or "known")"""
    (tmp_path / "script.py").write_text(script)
    seen = {
        subprocess.check_output([sys.executable, tmp_path / "script.py"], env={"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(seen) == 1
    assert seen.pop().split()[-1] == b"known"


def test_labels_from_unnamed_judges_compare_and_say_what_is_assumed():
    ids = [f"p{i}" for i in range(200)]
    lenient, strict = np.arange(200) < 180, np.arange(200) < 60
    unnamed = [ec.behaviour_rate(each, prompt_ids=ids, behaviour="correct") for each in (strict, lenient)]
    found = ec.compare(*unnamed)
    assert found.outcome == "better"
    assert any("one scorer is assumed" in note for note in found.notes)
    named = [
        ec.behaviour_rate(each, prompt_ids=ids, behaviour="correct", scorer="j") for each in (strict, lenient)
    ]
    assert not any("assumed" in note for note in ec.compare(*named).notes)
