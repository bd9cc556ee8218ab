"""The options that name a served model, or a served judge."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from evalcore.cli._options import COUNT, Command, option_group, specified
from evalcore.errors import EvalcoreError

if TYPE_CHECKING:
    from evalcore.models.served.endpoint import Endpoint


def _json_object(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    try:
        value = None if text is None else json.loads(text)
    except ValueError:
        value = text
    if not isinstance(value, dict | None):
        raise click.BadParameter('Give a JSON object, such as {"reasoning_effort": "low"}.')
    return value


def _shared_options(prefix: str, whose: str) -> list[Callable[[Command], Command]]:
    return [
        click.option(
            f"--{prefix}api-key-env",
            metavar="NAME",
            help=f"The environment variable that holds the {whose} key.  [default: OPENAI_API_KEY]",
        ),
        click.option(f"--{prefix}concurrency", type=COUNT, help="Requests at once.  [default: 8]"),
        click.option(
            f"--{prefix}price",
            type=(float, float),
            metavar="IN OUT",
            help=f"The {whose} price for a million input tokens, and for a million output tokens.",
        ),
        click.option(f"--{prefix}retries", type=click.IntRange(min=0), help="Of a request.  [default: 5]"),
        click.option(
            f"--{prefix}timeout", type=float, metavar="SECONDS", help="For one reply.  [default: 600]"
        ),
        click.option(
            f"--{prefix}extra-body",
            metavar="JSON",
            callback=_json_object,
            help="Further parameters of each request, which are recorded.",
        ),
    ]


#: The command receives these as `serving`. Each is None unless it was typed.
endpoint_options = option_group(
    "serving",
    click.option(
        "--base-url",
        metavar="URL",
        help="The model is served at this OpenAI-compatible address, such as http://localhost:8000/v1.",
    ),
    *_shared_options("", "server's"),
    click.option(
        "--served-tokenizer",
        metavar="NAME",
        help="The served model's tokenizer, as a hub name or a folder, for scoring texts.",
    ),
    click.option("--no-cache", is_flag=True, default=None, help="Neither reuse nor keep the replies."),
)
#: The command receives these as `judging`.
judge_endpoint_options = option_group(
    "judging",
    click.option("--judge-url", metavar="URL", help="--judge is served at this OpenAI-compatible address."),
    *_shared_options("judge-", "judge's"),
)


def endpoint(model: str | None, serving: dict[str, Any]) -> Endpoint | None:
    """The served model, or None without --base-url."""
    given = _given(serving, address="base_url")
    if not given:
        return None
    if not model:
        raise EvalcoreError("--base-url needs the name that the server knows the model by.")
    from evalcore.models.served.endpoint import Endpoint

    tokenizer, cache = given.pop("served_tokenizer", None), not given.pop("no_cache", False)
    return Endpoint(model, tokenizer=tokenizer, cache=cache, **given)


def judge_endpoint(name: str | None, judging: dict[str, Any]) -> Endpoint | None:
    """The served judge, or None without --judge-url."""
    given = {key.removeprefix("judge_"): value for key, value in _given(judging, address="judge_url").items()}
    if not given:
        return None
    if not name:
        raise EvalcoreError("--judge-url needs --judge: the name that the server knows the judge by.")
    from evalcore.models.served.endpoint import Endpoint

    return Endpoint(name, base_url=given.pop("url"), **given)


def _given(values: dict[str, Any], *, address: str) -> dict[str, Any]:
    given = specified(values)
    if given and address not in given:
        raise EvalcoreError(f"--{min(given)} goes with --{address}.".replace("_", "-"))
    return given
