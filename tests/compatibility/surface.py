"""Describe the public surface. As a script, this records what is new since the last release.

With --release it adds that to the released snapshot, from which nothing is ever removed.
"""

import dataclasses
import enum
import inspect
import json
import shutil
import sys
import tempfile
from pathlib import Path

import click
from click.testing import CliRunner
from evalcore.dashboard.app import PAGES

import evalcore as ec
from evalcore.cli import main

SNAPSHOT = Path(__file__).with_name("surface.json")
UNRELEASED = SNAPSHOT.with_name("unreleased.json")


# Users only receive these, so how they are made is not promised.
RECEIVED = {"Bridge", "Comparison", "Predictions", "Reason", "Result", "Run", "Setting", "Table"}
MEMBERS = {
    "Bridge": "kind label",
    "Catalog": "baseline close experiments problems refresh results run runs sql",
    "Comparison": "also_changed baseline bridge candidate changed delta detectable examples_needed high low "
    "method n notes outcome p_value reasons relative remedy verdict",
    "Endpoint": "grade judge",
    "Features": "concat load",
    "FeatureStatistics": "load",
    "Predictions": "concat from_logits from_logprobs from_probs from_token_logprobs",
    "Reason": "baseline field value",
    "Result": "caption conditions dataset details evidence high low method metric n notes protocol seed "
    "split stderr step value variant",
    "Run": "experiment model name provenance result results run_id started status",
    "Setting": "declared details fingerprints label",
    "Table": "export plot save to_pandas",
    "checks": "contains exact_match function labels normalised_match regex valid_json",
}
# Attributes that only an object has, and not its class.
OF_OBJECTS = {
    "Features": (ec.Features([[0.0]]), "ids labels values"),
    "Result.evidence": (ec.behaviour_rate([1], behaviour="correct").evidence, "table to_pandas"),
    "Samples": (ec.Samples(["text"]), "outputs"),
}
# Commands whose keys programs read, as they run on the store in format 1.
DOCUMENTS = (
    "runs --format json",
    "compare first second odd --format json",
    "compare first second --format csv",
    "gate first second --format json",
    "report --format json",
)


def surface():
    """Each public thing by name, with one line for each promise about it."""
    found = {"dashboard": [f"/{path}" for path in PAGES], **dict(commands(main, "evalcore")), **outputs()}
    for name in ec.__all__:
        thing = getattr(ec, name)
        found[f"ec.{name}"] = [] if name in RECEIVED else [*promises(thing), *returned(thing)]
        for member in MEMBERS.get(name, "").split():
            is_field = dataclasses.is_dataclass(thing) and member in thing.__dataclass_fields__
            found[f"ec.{name}.{member}"] = [] if is_field else promises(getattr(thing, member))
    for name, (thing, members) in OF_OBJECTS.items():
        found |= {f"ec.{name}.{member}": promises(getattr(thing, member)) for member in members.split()}
    return found


def returned(function):
    """The parts, in order, of what a function gives when that is several results."""
    name = getattr(function, "__annotations__", {}).get("return") if inspect.isfunction(function) else None
    kind = function.__globals__.get(name) if isinstance(name, str) else name
    if getattr(kind, "__name__", None) in ec.__all__:
        return []
    parts = getattr(kind, "_fields", None) or getattr(kind, "__dataclass_fields__", ())
    return [f"gives {place}: {part}" for place, part in enumerate(parts)]


def outputs():
    """The keys of each JSON document, and the columns of each table."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.unpack_archive(SNAPSHOT.with_name("format_1.zip"), folder)
        found = {}
        for command in DOCUMENTS:
            text = CliRunner().invoke(main, [*command.split(), "--tracking-uri", folder]).stdout
            keys = (
                sorted(set(key_paths(json.loads(text)))) if "json" in command else text.split()[0].split(",")
            )
            found[f"output of {command}"] = keys
        with ec.Catalog(folder) as catalog:
            for name in ("results", "runs", "experiments"):
                found[f"table {name}"] = list(catalog.sql(f"FROM {name}"))
                found[f"columns of Catalog.{name}"] = list(getattr(catalog, name)())
    return found


def key_paths(value, path=""):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}{key}"
            yield from key_paths(inner, f"{path}{key}.")
    elif isinstance(value, list):
        for inner in value:
            yield from key_paths(inner, path)


def promises(thing):
    if isinstance(thing, enum.EnumType):
        return [f"{member.name}={member.value}" for member in thing]
    if isinstance(thing, type) and issubclass(thing, Exception):
        return [f"is {base.__name__}" for base in thing.__mro__[1:-2]]
    if not callable(thing):
        return []
    lines = []
    parameters = [each for each in inspect.signature(thing).parameters.values() if each.name != "self"]
    for place, parameter in enumerate(parameters):
        if parameter.kind is parameter.VAR_KEYWORD and "Unpack" in str(parameter.annotation):
            options = inspect.unwrap(thing).__globals__[parameter.annotation[len("Unpack[") : -1]]
            lines += [f"{name}=" for name in options.__annotations__]
        elif parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            lines.append("*" if parameter.kind is parameter.VAR_POSITIONAL else "**")
        elif parameter.kind is parameter.POSITIONAL_ONLY:
            lines += [f"argument {place}", f"requires argument {place}"]
        else:
            lines += [] if parameter.kind is parameter.KEYWORD_ONLY else [f"{place}: {parameter.name}"]
            lines += named(parameter.name, parameter.default, required=parameter.default is parameter.empty)
    return lines


def commands(command, name):
    if isinstance(command, click.Group):
        for word, inner in command.commands.items():
            yield from commands(inner, f"{name} {word}")
        return
    lines = []
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    for parameter in command.params:
        spellings = [*parameter.opts, *parameter.secondary_opts]
        for spelling in [f"argument {arguments.index(parameter)}"] if parameter in arguments else spellings:
            lines += named(spelling, parameter.default, required=parameter.required)
            lines += [f"{spelling} takes {choice}" for choice in getattr(parameter.type, "choices", ())]
    yield name, lines


def named(name, default, *, required):
    if required:
        return [name, f"requires {name}"]
    is_plain = default and isinstance(default, str | int | float)
    return [name, f"{name}={default}" if is_plain else f"{name}="]


def additions(today, released):
    new = {
        name: [line for line in lines if line not in released.get(name, ())] for name, lines in today.items()
    }
    return {name: lines for name, lines in new.items() if lines or name not in released}


def save(path, snapshot):
    entries = (f"  {json.dumps(name)}: {json.dumps(lines)}" for name, lines in sorted(snapshot.items()))
    path.write_text("{\n" + ",\n".join(entries) + "\n}\n")


if __name__ == "__main__":
    released = json.loads(SNAPSHOT.read_text())
    new = additions(surface(), released)
    if sys.argv[1:] == ["--release"]:
        save(SNAPSHOT, released | {name: released.get(name, []) + lines for name, lines in new.items()})
        new = {}
    save(UNRELEASED, new)
