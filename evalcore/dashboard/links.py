"""Every view is an address: a page, and the stable ids of what it shows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from urllib.parse import quote, urlencode

from evalcore.result import ResultKey
from evalcore.run import Run

Parameter = str | int | Sequence[str] | None


def link(path: str, /, **parameters: Parameter) -> str:
    """A relative address. Parameters that are None are left out.

    >>> link("compare", run=["a1", "b2@400"], metric=None)
    './compare?run=a1&run=b2@400'
    """
    query = urlencode(given(parameters), doseq=True, safe="@", quote_via=quote)
    return f"./{path}?{query}" if query else f"./{path}"


def given(parameters: Mapping[str, Parameter]) -> dict[str, list[str]]:
    """The parameters that have a value, as an address holds them."""
    return {
        name: [value] if isinstance(value, str) else [f"{value:d}"] if isinstance(value, int) else list(value)
        for name, value in parameters.items()
        if value is not None
    }


def key_parameters(key: ResultKey) -> dict[str, Parameter]:
    return {"dataset": key.dataset, "metric": key.metric, "variant": key.variant or None}


def run_link(reference: str, key: ResultKey | None = None) -> str:
    return link("run", run=reference, **(key_parameters(key) if key else {}))


def examples_link(baseline: Run | None, run: Run, key: ResultKey) -> str:
    """A run's examples beside a baseline's, or on their own."""
    beside = baseline.reference if baseline else ""
    return link(
        "examples", experiment=run.experiment, baseline=beside, run=run.reference, **key_parameters(key)
    )
