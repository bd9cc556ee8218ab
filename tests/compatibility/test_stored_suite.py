"""A suite stores its members in the shape of a Result, so a change to that class must still read these."""

from dataclasses import replace

import pytest

import evalcore as ec
from evalcore.metrics.scores.suite import members_of

STORED = {
    "definition": {"name": "reward", "label": "Reward", "direction": "higher", "estimator": "ratio"},
    "dataset": "chat",
    "value": 2.5,
    "stderr": 0.5,
    "low": 1.0,
    "high": 4.0,
    "n": 3,
    "protocol": {"dataset": {"label": "chat", "fingerprints": ["ids/1:5576414a13249b26"], "declared": False}},
    "conditions": {"model": {"label": "net", "details": {}}},
    "details": {"scale": {"lowest": 1.0, "highest": 4.0, "is_bounded": False, "missing": 0.0}},
    "evidence": None,
}


def test_a_stored_member_reads_whole():
    scores = [ec.mean_score([1, 2, 4], name="reward", dataset=name) for name in "ab"]
    suite = replace(ec.suite_average(scores, name="core"), details={"members": [["chat", 2.0, 0, STORED]]})
    (member,) = members_of(suite).values()
    found = member.result
    assert (member.weight, found.value, found.stderr, found.low, found.high) == pytest.approx(
        (2, 2.5, 0.5, 1, 4)
    )
    assert (found.n, found.definition.direction, found.conditions["model"].label) == (3, "higher", "net")
    assert (found.protocol["dataset"].fingerprints, found.details) == (
        ("ids/1:5576414a13249b26",),
        STORED["details"],
    )
