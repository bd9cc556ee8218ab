"""Describe the public surface. As a script, this adds what is new to the snapshot, and removes nothing."""

import dataclasses
import enum
import inspect
import json
from pathlib import Path

import click

import evalcore as ec
from evalcore.cli import main
from evalcore.dashboard.app import PAGES

SNAPSHOT = Path(__file__).with_name("surface.json")

# Users only receive these, so how they are made is not promised.
RECEIVED = {"Bridge", "Comparison", "Predictions", "Reason", "Result"}
MEMBERS = {
    "Bridge": "kind label",
    "Catalog": "arrow baseline close count_runs experiments frozen_reviews keep_fresh load models "
    "notes problems refresh results run runs series sql status version",
    "Comparison": "baseline bridge candidate changed delta detectable examples_needed high low method n "
    "notes outcome p_value reasons remedy verdict",
    "Features": "concat",
    "Predictions": "concat from_logits from_logprobs from_probs",
    "Reason": "baseline field value",
    "Result": "caption conditions dataset details evidence high low method metric n notes protocol seed "
    "split stderr step value variant",
    "Setting": "declared details fingerprints label",
    "checks": "contains exact_match function labels normalised_match regex valid_json",
}


def surface():
    """Each public thing by name, with one line for each promise about it."""
    found = {"dashboard": [f"/{path}" for path in PAGES], **dict(commands(main, "evalcore"))}
    for name in ec.__all__:
        thing = getattr(ec, name)
        found[f"ec.{name}"] = [] if name in RECEIVED else promises(thing)
        for member in MEMBERS.get(name, "").split():
            is_field = dataclasses.is_dataclass(thing) and member in thing.__dataclass_fields__
            found[f"ec.{name}.{member}"] = [] if is_field else promises(getattr(thing, member))
    return found


def promises(thing):
    if isinstance(thing, enum.EnumType):
        return [f"{member.name}={member.value}" for member in thing]
    if isinstance(thing, type) and issubclass(thing, Exception):
        return [f"is {base.__name__}" for base in thing.__mro__[1:-2]]
    if not callable(thing):
        return []
    lines = []
    for place, parameter in enumerate(inspect.signature(thing).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD and "Unpack" in str(parameter.annotation):
            options = inspect.unwrap(thing).__globals__[parameter.annotation[len("Unpack[") : -1]]
            lines += [f"{name}=" for name in options.__annotations__]
        elif parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            lines.append("*" if parameter.kind is parameter.VAR_POSITIONAL else "**")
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


if __name__ == "__main__":
    snapshot = json.loads(SNAPSHOT.read_text()) if SNAPSHOT.exists() else {}
    for name, lines in surface().items():
        snapshot[name] = list(dict.fromkeys([*snapshot.get(name, []), *lines]))
    entries = (f"  {json.dumps(name)}: {json.dumps(lines)}" for name, lines in sorted(snapshot.items()))
    SNAPSHOT.write_text("{\n" + ",\n".join(entries) + "\n}\n")
