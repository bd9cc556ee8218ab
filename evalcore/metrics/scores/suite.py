"""The average of a suite of results, which keeps its members so that it can be tested and bridged."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evalcore._util.arrays import Floats, Integers
from evalcore._util.text import counted, listed
from evalcore.errors import EvalcoreError, EvidenceUnavailableError
from evalcore.evidence import IDENTITY_COLUMNS, Evidence, has_sums
from evalcore.metrics.estimates import with_protocol
from evalcore.metrics.scores.values import as_number
from evalcore.metrics.text.samples import SAMPLED_CONDITIONS
from evalcore.protocol import Scheme, Setting, SettingLike, digest, fingerprint, under_older_scheme
from evalcore.result import Metric, Result, has_reference_set, is_folded, merged_settings, protocol_fields
from evalcore.stats.averages import average_reach, correlations
from evalcore.stats.intervals import Estimate, Reach

#: Where a suite's details hold its members, and the protocol field that names them.
MEMBERS = "members"

_ABOUT = "The average of several results. A gain on one can hide a loss on another."
_SUMS = ("total", "weight", "samples", "missing")


class Member(NamedTuple):
    """One result of a suite.

    Attributes:
        linked: Members that may share examples have the same number.
    """

    name: str
    weight: float
    linked: int
    result: Result


def suite_average(
    results: Iterable[Result],
    *,
    name: str,
    weights: Iterable[float] | None = None,
    protocol: Mapping[str, SettingLike] | None = None,
) -> Result:
    """The average of one model's results. Its members and their weights are protocol.

    Args:
        results: Two or more, with one direction. They may share examples.
        name: The suite's name, which stands where a dataset's would.
        weights: One for each result. Left out, all count equally.
        protocol: Fields of your own, which must match for two results to be compared.

    >>> from evalcore import mean_score
    >>> parts = [mean_score([1, 3], dataset="chat"), mean_score([5, 6, 7], dataset="code")]
    >>> suite_average(parts, name="core").value
    4.0
    """
    if not isinstance(name, str) or not name.strip():
        raise EvalcoreError(f'A suite needs a name, such as name="core", but got {name!r}.')
    parts = _checked_members(results)
    shares = _checked_weights(weights, len(parts))
    table, linked = _joined_evidence(parts)
    members = [
        Member(str(part.key), share, link, _stand_in(part, table))
        for part, share, link in zip(parts, shares, linked.tolist(), strict=True)
    ]
    first = parts[0]
    metric = Metric(
        "average",
        "Average",
        first.definition.direction,
        protocol=(MEMBERS,),
        conditions=SAMPLED_CONDITIONS,
        share=all(part.definition.share for part in parts),
        about=_ABOUT,
    )
    agreed: dict[str, Any] = {
        field: values.pop() if len(values := {getattr(part, field) for part in parts} - {None}) == 1 else None
        for field in ("step", "seed", "split")
    }
    model = next(filter(None, (part.conditions.get("model") for part in parts)), None)
    blank = Result(
        definition=metric,
        dataset=name,
        value=math.nan,
        conditions={"model": model} if model else {},
        evidence=None if table is None else Evidence.of(table),
        **agreed,
    )
    return with_protocol(averaged(blank, sorted(members, key=lambda member: member.name)), protocol)


def is_suite(result: Result) -> bool:
    return MEMBERS in result.details and MEMBERS in result.definition.protocol


def members_of(suite: Result) -> dict[str, Member]:
    """By name, each with its own rows of the suite's evidence. Empty if their record is damaged."""
    try:
        members = msgspec.convert(suite.details[MEMBERS], list[Member])
    except msgspec.ValidationError:
        return {}
    # The evidence of a mean of seeds is worked out anew on every call.
    whole = cache(suite.evidence.table) if suite.evidence else None
    return {
        each.name: each._replace(result=replace(each.result, evidence=_rows_of(whole, each.name)))
        for each in members
    }


def as_details(members: Iterable[Member]) -> dict[str, Any]:
    bare = [each._replace(result=replace(each.result, evidence=None)) for each in members]
    return {MEMBERS: msgspec.to_builtins(bare, enc_hook=lambda value: value.tolist())}


def shares_of(members: Sequence[Member]) -> Floats:
    weights = np.array([member.weight for member in members])
    shares: Floats = weights / weights.sum()
    return shares


def averaged(suite: Result, members: Sequence[Member]) -> Result:
    """A suite with the value, the interval and the settings that these members give it."""
    parts, shares = [member.result for member in members], shares_of(members)
    value = math.fsum(shares * [part.value for part in parts])
    reaches = [Reach.of(Estimate(part.value, part.stderr, part.low, part.high)) for part in parts]
    found, notes = Estimate(value), []
    if vague := [member.name for member, reach in zip(members, reaches, strict=True) if reach is None]:
        notes.append(f"It has no interval, as there is none for {listed(vague)}.")
    elif math.isfinite(value):
        related = correlations([member.linked for member in members], [(_sums(part),) for part in parts])
        below, above = (
            average_reach(shares, [reach[side] for reach in reaches if reach], related) for side in (0, 1)
        )
        errors = [part.stderr for part in parts if part.stderr is not None]
        stderr = average_reach(shares, errors, related) if len(errors) == len(parts) else None
        found = Estimate(value, stderr, value - below, value + above, "from the members' intervals")
    if len({part.definition.share for part in parts}) > 1:
        notes.append("Shares are averaged with other scores, so those on the largest scale count most.")
    if lacking := [member.name for member in members if member.result.details.get("missing")]:
        notes.append(f"Scores are missing from {listed(lacking)}.")
    counts = [part.n for part in parts if part.n]
    own = {
        field: each for field, each in suite.protocol.items() if field not in suite.definition.protocol_fields
    }
    return replace(
        suite,
        n=sum(counts) if len(counts) == len(parts) else None,
        protocol={**_protocol(suite.dataset, members), **own},
        conditions={**suite.conditions, **conditions_of(members)},
        other_settings=merged_settings({each.name: each.result.other_settings for each in members})
        or suite.other_settings,
        caption=f"average of {counted(len(members), 'result')}",
        notes=tuple(notes),
        details=as_details(members),
        **found._asdict(),
    )


def conditions_of(members: Sequence[Member]) -> dict[str, Setting]:
    """Members may be prompted in different ways. Each condition then stands for all of those."""
    conditions = {}
    for field in sorted({field for member in members for field in member.result.conditions}):
        known = {
            each.name: each.result.conditions[field] for each in members if field in each.result.conditions
        }
        first, *others = known.values()
        conditions[field] = first if all(other == first for other in others) else _combined(known)
    return conditions


def _protocol(name: str, members: Sequence[Member]) -> dict[str, Setting]:
    """Every field of a member's but its dataset and its count goes into the suite's scorer."""
    fields: dict[str, dict[str, Setting | None]] = {"dataset": {}, "sample_count": {}, "scorer": {}}
    for member in members:
        for field in protocol_fields(member.result):
            fields.get(field, fields["scorer"])[f"the {field} of {member.name}"] = member.result.protocol.get(
                field
            )
    shares = shares_of(members)
    weighted = {member.name: round(share, 9) for member, share in zip(members, shares.tolist(), strict=True)}
    names = (f"{key} ({share:.0%})" if np.ptp(shares) else key for key, share in weighted.items())
    total = sum(member.result.n or 0 for member in members)
    return {
        "dataset": _combined(fields["dataset"], f"{name} ({counted(len(members), 'member')})"),
        "sample_count": _combined(fields["sample_count"], f"{total:,} in all"),
        "scorer": _combined(fields["scorer"]),
        MEMBERS: Setting(listed(names), (fingerprint(Scheme.SETTINGS, weighted),)),
    }


def _combined(settings: Mapping[str, Setting | None], label: str = "") -> Setting:
    """One setting, which equals another only if each of its parts does."""
    known = {name: setting for name, setting in settings.items() if setting and not setting.doubt}
    label = (
        label or f"by member: {listed(sorted(each.label for each in known.values()), most=3) or 'unknown'}"
    )
    if unknown := [name.replace("sample_count", "sample count") for name in settings if name not in known]:
        return Setting(label, details={"unknown": f"not known: {listed(unknown, most=3)}"})
    identities = {name: _identity(setting) for name, setting in known.items()}
    declared = any(setting.declared for setting in known.values())
    return Setting(label, (fingerprint(Scheme.SETTINGS, identities),), declared=declared)


def _identity(setting: Setting) -> object:
    """The strongest fingerprint decides, as in the rule. After ids or class counts, the rest still count."""
    strongest = next(iter(setting.by_scheme.values()), None)
    if strongest is None or strongest.startswith((Scheme.IDS, Scheme.CLASS_COUNTS)):
        return [setting.label, *setting.fingerprints]
    return under_older_scheme(strongest)


def _checked_members(results: Iterable[Result]) -> list[Result]:
    parts = list(results) if isinstance(results, Iterable) else [results]
    for part in parts:
        if not isinstance(part, Result):
            raise EvalcoreError(f"A suite's members are Results, but got {type(part).__name__}.")
        if is_suite(part):
            raise EvalcoreError(f"{part.dataset} is a suite itself. Give its members, with weights.")
        if is_folded(part):
            raise EvalcoreError(f"{part.key} is a mean of seeds. Average each seed's results, and log each.")
    if len(parts) < 2:
        raise EvalcoreError(f"A suite needs at least 2 results, but got {len(parts)}.")
    name, times = Counter(str(part.key) for part in parts).most_common(1)[0]
    if times > 1:
        raise EvalcoreError(f"{name} is in the suite {times} times. Name the datasets or the metrics apart.")
    facing = {part.definition.direction: part for part in parts}
    if len(facing) > 1:
        told = listed(f'"{direction}" for {part.key}' for direction, part in facing.items())
        raise EvalcoreError(f"A suite's members need one direction, but it is {told}.")
    models = {str(part.conditions["model"]) for part in parts if "model" in part.conditions}
    steps = {f"step {part.step}" for part in parts if part.step is not None}
    if len(models) > 1 or len(steps) > 1:
        others = listed(sorted(models if len(models) > 1 else steps))
        raise EvalcoreError(f"A suite is about one model at one step, but its members are about {others}.")
    return parts


def _checked_weights(weights: Iterable[float] | None, count: int) -> list[float]:
    if isinstance(weights, Mapping):
        raise EvalcoreError(
            "weights is a list with a number for each result, in their order, and not a dict."
        )
    given = (
        [1.0] * count if weights is None else list(weights) if isinstance(weights, Iterable) else [weights]
    )
    if len(given) != count:
        raise EvalcoreError(f"weights has {len(given):,} entries, but there are {count:,} results.")
    shares = [as_number(weight) or 0.0 for weight in given]
    if not all(0 < share < math.inf for share in shares):
        raise EvalcoreError(f"weights must be numbers above 0, but got {given!r:.80}.")
    return shares


def _stand_in(part: Result, table: pa.Table | None) -> Result:
    """What a test and the rule need of a member. The model and the step are the suite's."""
    return replace(
        part,
        definition=replace(part.definition, about=""),
        conditions={field: setting for field, setting in part.conditions.items() if field != "model"},
        step=None,
        seed=None,
        method="",
        caption="",
        notes=(),
        evidence=_rows_of(None if table is None else Evidence.of(table).table, str(part.key)),
    )


def _rows_of(whole: Callable[[], pa.Table] | None, name: str) -> Evidence | None:
    def load(columns: Sequence[str] | None) -> pa.Table:
        assert whole is not None
        table = whole().filter(pc.equal(whole()["slice"], name))
        held = [column for column in table.column_names if table[column].null_count < len(table)]
        # Seeds are averaged column by column, which turns a member's empty ones into NaN.
        held = [each for each in held if each not in _SUMS or not pc.all(pc.is_nan(table[each])).as_py()]
        return Evidence.of(table.select(held)).table(columns)

    return None if whole is None else Evidence(load)


def _sums(part: Result) -> pa.Table | None:
    try:
        table = part.evidence.table() if part.evidence else None
    except EvidenceUnavailableError:
        return None
    return table if table is not None and has_sums(table) else None


def _joined_evidence(parts: Sequence[Result]) -> tuple[pa.Table | None, Integers]:
    """The members' examples, each with its member as its slice, and which members are linked."""
    tables = {index: table for index, part in enumerate(parts) if (table := _named_rows(part)) is not None}
    sizes = [len(table) for table in tables.values()]
    owners, units = np.repeat(list(tables), sizes).astype(int), np.empty(0, int)
    if tables:
        keyed = [
            (np.flatnonzero(owners == index), keys)
            for index, table in tables.items()
            for keys in _keys(parts[index], table)
        ]
        rows, keys = zip(*keyed, strict=True)
        units = _components(np.concatenate(rows), pa.concat_arrays(keys), len(owners))
    members, marks = zip(
        *((index, mark) for index, part in enumerate(parts) for mark in _marks(part)), strict=True
    )
    shared = pa.concat_arrays([pa.array(marks), pa.array(units).cast(pa.string())])
    joined = [
        _prefixed(table, str(parts[index].key), units[owners == index]) for index, table in tables.items()
    ]
    return (
        pa.concat_tables(joined, promote_options="default") if joined else None,
        _components(np.concatenate([members, owners]), shared, len(parts)),
    )


def _named_rows(part: Result) -> pa.Table | None:
    """Its examples, if they have names. Against a reference set, each model has images of its own."""
    if part.evidence is None or has_reference_set(part):
        return None
    table = part.evidence.table([*IDENTITY_COLUMNS, "cluster", *_SUMS])
    table = table.drop_columns(
        [name for name in IDENTITY_COLUMNS if name in table.column_names and table[name].null_count]
    )
    return table if len(table) and set(IDENTITY_COLUMNS) & set(table.column_names) else None


def _keys(part: Result, table: pa.Table) -> Iterator[pa.Array]:
    """Texts that are equal, in any member, for rows that are one example or in one group."""
    for name in (name for name in table.column_names if name not in _SUMS):
        column, scopes = table[name].cast(pa.string()).fill_null("").combine_chunks(), [""]
        if name == "cluster" and len(column.unique()) == 1:
            continue
        if pc.all(pc.utf8_is_decimal(column)).as_py():
            # Every dataset has a row 7. Two with just the same numbers, though, may be translations.
            scopes = [part.dataset, digest(",".join(column.unique().sort().to_pylist()))]
        yield from (pc.binary_join_element_wise(name, scope, column, "\0") for scope in scopes)


def _marks(part: Result) -> list[str]:
    """What two members that share examples have in common, even without evidence."""
    marks = [part.dataset, *part.details.get("subtasks", ())]
    for field in ("dataset", "reference") if has_reference_set(part) else ("dataset",):
        if (setting := part.protocol.get(field)) and setting.fingerprints:
            # One fingerprint alone may be only that of a repository, which all of MMLU's tasks share.
            marks.append(setting.fingerprint(Scheme.CONTENT) or " ".join(setting.fingerprints))
    return [f"dataset {mark}" for mark in marks]


def _prefixed(table: pa.Table, member: str, units: Integers) -> pa.Table:
    """A cluster is written `UNIT/OWN`: the unit that it is part of across the members, and its own name."""
    held = [name for name in IDENTITY_COLUMNS if name in table.column_names]
    columns = {
        name: pc.binary_join_element_wise(member, table[source].cast(pa.string()), "/")
        for name, source in (("id", held[-1]), ("content", held[0]))
    }
    own = (
        table["cluster"].fill_null("") if "cluster" in table.column_names else pa.array(np.arange(len(table)))
    )
    columns["cluster"] = pc.binary_join_element_wise(
        pa.array(units).cast(pa.string()), own.cast(pa.string()), "/"
    )
    columns["slice"] = pa.repeat(member, len(table))
    if has_sums(table):
        absent = {"samples": table["weight"], "missing": pa.repeat(0.0, len(table))}
        sums = {name: table[name] if name in table.column_names else absent[name] for name in _SUMS}
        columns |= {name: column.cast(pa.float64()) for name, column in sums.items()}
    return pa.table(columns)


def _components(nodes: Integers, keys: pa.Array, count: int) -> Integers:
    """A number for each of `count` nodes, which is the same for those that a chain of shared keys joins."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    codes = keys.dictionary_encode().indices.to_numpy()
    size = count + int(codes.max()) + 1
    graph = coo_array((np.ones(len(nodes)), (nodes, count + codes)), shape=(size, size))
    return np.asarray(connected_components(graph, directed=False)[1][:count])
