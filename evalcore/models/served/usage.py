"""What requests took: tokens, money and time."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from evalcore._util.arrays import Floats
from evalcore._util.text import counted
from evalcore.metrics.estimates import with_protocol
from evalcore.metrics.scores.mean import score_result
from evalcore.metrics.text.samples import SAMPLED_CONDITIONS, Samples
from evalcore.models.served.replies import Reply
from evalcore.result import USAGE, Direction, Estimator, Metric, Result

Price = tuple[float, float]

# With no direction, none of them is required of a candidate until the criteria say so.
_usage = partial(
    Metric,
    direction=Direction.NONE,
    estimator=Estimator.RATIO,
    conditions=SAMPLED_CONDITIONS,
    unbiased_in_n=True,
)
INPUT_TOKENS = _usage(
    "input_tokens",
    "Input tokens",
    about="The tokens of one request, as the server counts them. Each tokenizer counts in its own way.",
)
OUTPUT_TOKENS = _usage(
    "output_tokens",
    "Output tokens",
    about="The tokens of one reply, with any reasoning, as the server counts them.",
)
COST = _usage(
    "cost_per_1000_samples",
    "Cost of 1,000 samples",
    about="Tokens at the price that was given, with no discount for cached or batched requests.",
)
LATENCY = _usage(
    "latency_seconds",
    "Latency (s)",
    about="From sending a request to the end of its reply, without retries. It rises with the server's load.",
)
USAGE_METRICS = frozenset(metric.name for metric in (INPUT_TOKENS, OUTPUT_TOKENS, COST, LATENCY))


class ServedSamples(Samples):
    """Samples from an Endpoint, with the reply that brought each."""

    were_requested = True
    replies: Sequence[Reply]
    price: Price | None


def usage_results(samples: Samples) -> list[Result]:
    """The tokens, cost and latency of a sample, if they were drawn from an Endpoint.

    A cached reply counts as it did when it was first asked. What the server does not report is left out.
    """
    if not isinstance(samples, ServedSamples):
        return []
    given, written, seconds = _columns(samples.replies)
    measured = [
        (INPUT_TOKENS, given, f"{np.nansum(given):,.0f} in all"),
        (OUTPUT_TOKENS, written, f"{np.nansum(written):,.0f} in all"),
    ]
    if price := samples.price:
        costs = _cost(given, written, price)
        told = f"{_money(np.nansum(costs))} in all, at {price[0]:g} and {price[1]:g} a million tokens"
        measured.append((COST, 1000 * costs, told))
    if not np.isnan(seconds).all():
        median, slow = np.nanpercentile(seconds, [50, 95])
        told = f"median {median:.3g}, 95th percentile {slow:.3g}"
        measured.append((LATENCY, seconds, told))
    return [
        _result(metric, values, samples, caption)
        for metric, values, caption in measured
        if not np.isnan(values).all()
    ]


def _result(metric: Metric, values: Floats, samples: ServedSamples, caption: str) -> Result:
    result = score_result(metric, values, samples, scorer="usage", dataset=None)
    unknown = int(np.isnan(values).sum())
    notes = [f"It is not known for {counted(unknown, 'sample')}, and is over the rest."] if unknown else []
    details = {
        **result.details,
        USAGE: True,
        **({"price": list(samples.price or ())} if metric is COST else {}),
    }
    if metric is LATENCY:  # Cached replies may have been asked under another load.
        loads = sorted({reply.at_once for reply in samples.replies})
        result = with_protocol(result, {"concurrency": " and ".join(map(str, loads))})
    low = result.low and max(result.low, 0.0)
    return replace(result, low=low, caption=caption, notes=tuple(notes), details=details)


def usage_note(task: str, replies: Sequence[Reply], price: Price | None) -> str:
    """One sentence, for work whose usage is no result of the model's."""
    # Equal requests share one reply.
    columns = _columns(list({id(each): each for each in replies}.values()))
    given, written, seconds = map(np.nansum, columns)
    tokens = f"{given:,.0f} input and {written:,.0f} output tokens, and " if given else ""
    cost = f", and cost {_money(np.nansum(_cost(columns[0], columns[1], price)))}" if price and given else ""
    return f"{task} took {tokens}{seconds:,.1f} s of requests{cost}."


def _columns(replies: Sequence[Reply]) -> list[Floats]:
    rows = [(reply.input_tokens, reply.output_tokens, reply.seconds) for reply in replies]
    return list(np.array(rows, dtype=np.float64).reshape(-1, 3).T)


def _cost(given: Floats, written: Floats, price: Price) -> Floats:
    return (given * price[0] + written * price[1]) / 1e6


def _money(amount: float | Floats) -> str:
    """Three digits, and never an exponent."""
    return f"{amount:,.{max(2, 2 - math.floor(math.log10(amount or 1)))}f}"
