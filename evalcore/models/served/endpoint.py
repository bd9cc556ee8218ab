"""A model behind an OpenAI-compatible API."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import PureWindowsPath
from typing import Any

from evalcore._util.progress import Progress, silent
from evalcore._util.redaction import address_digest, may_be_secret
from evalcore.errors import EvalcoreError, require_count
from evalcore.metrics.text.judges import Asked, Shown
from evalcore.metrics.text.rates import Outcomes
from evalcore.metrics.text.samples import Samples
from evalcore.models.served import judging
from evalcore.models.served.client import DEFAULT_KEY_VARIABLE, Client
from evalcore.models.served.probing import Served, identify
from evalcore.protocol import Scheme, Setting, digest
from evalcore.result import Direction, Result

# These have arguments of their own, which are recorded, or would change the shape of the reply.
_RESERVED = """model messages prompt stream n best_of echo seed stop temperature top_p max_tokens
    max_completion_tokens n_predict"""


class Endpoint:
    """A served model, for `draw_samples` and `score_texts`, or as a judge. Making one contacts nothing.

    Args:
        model: The name that the server knows it by.
        base_url: Such as "http://localhost:8000/v1". Only a digest of it is ever recorded.
        api_key_env: The environment variable that holds the key, if the server needs one.
        concurrency: The most requests under way at once.
        price: Of a million input tokens, and of a million output tokens.
        retries: How often a request is sent again after a lost connection, a timeout, a 408, 409, 429 or 5xx.
        timeout: Seconds to wait for one reply.
        tokenizer: The model's own, as a hub name, a folder or an object. `score_texts` then lays the windows
            that it would for a local model.
        extra_body: Further parameters of each request for text, such as {"reasoning_effort": "low"}. They
            are recorded with the sampling settings, or with the judge.
        cache: Whether replies are kept, so that an interrupted run resumes and nothing is paid for twice.

    >>> Endpoint("qwen3-8b", base_url="http://localhost:8000/v1")
    <Endpoint: qwen3-8b>
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str,
        api_key_env: str = DEFAULT_KEY_VARIABLE,
        concurrency: int = 8,
        price: tuple[float, float] | None = None,
        retries: int = 5,
        timeout: float = 600.0,
        tokenizer: Any = None,
        extra_body: Mapping[str, Any] | None = None,
        cache: bool = True,
    ) -> None:
        if not isinstance(model, str) or not model.strip() or "://" in model:
            raise EvalcoreError("model is the name that the server knows the model by, and not its address.")
        if type(retries) is not int or retries < 0:
            raise EvalcoreError(f"retries must be a whole number of at least 0, but got {retries!r}.")
        if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise EvalcoreError(f"timeout must be a number of seconds above 0, but got {timeout!r}.")
        self.model, self.tokenizer, self.cache = model, tokenizer, cache
        self.concurrency = require_count(concurrency, name="concurrency")
        self.price = None if price is None else _checked_price(price)
        self.extra_body = _checked_body(extra_body or {})
        self.client = Client(base_url, api_key_env=api_key_env, retries=retries, timeout=timeout)
        self._server, self._place = address_digest(base_url), address_digest(base_url, any_port=False)
        self._last: Served | None = None

    def __repr__(self) -> str:
        return f"<Endpoint: {self.model}>"

    @property
    def setting(self) -> Setting:
        """The `model` condition of what is being served now. It asks the server."""
        return self.describe(self.identify())

    @property
    def identity(self) -> str:
        """A digest of what is being served now, and of the extra parameters. It asks the server."""
        return digest(json.dumps([self.identify().identity, self.extra_body], sort_keys=True))

    def identify(self) -> Served:
        self._last = identify(self.client, self.model, place=self._place or "", last=self._last)
        return self._last

    def describe(self, served: Served) -> Setting:
        name = served.facts["served_as"]
        details = {
            "server": self._server,
            "software": served.software,
            # It may be a path on the server.
            "served_as": name
            and name != self.model
            and self.client.scrubbed(PureWindowsPath(str(name)).name),
            "parameters": served.facts["n_params"] if isinstance(served.facts["n_params"], int) else None,
            "known_by": served.known_by,
        }
        known = {key: value for key, value in details.items() if value}
        return Setting(self.model, (f"{Scheme.CONTENT}:{served.identity}",), known)

    def judge(self, samples: Samples, *, rubric: str, progress: Progress = silent) -> Outcomes:
        """Ask yes or no of each sample, for `behaviour_rate` and `pass_at_k`.

        The judge sees the prompt, the output and any expected answer. A request that fails, or a verdict that
        cannot be read, is a failed sample and never a no.
        """
        return judging.judge(self, samples, rubric, progress)

    def grade(
        self,
        samples: Samples,
        *,
        rubric: str,
        bounds: tuple[float, float],
        name: str = "score",
        direction: Direction | str | None = None,
        progress: Progress = silent,
    ) -> Result:
        """The mean of a score for each sample, as from `mean_score`. One outside `bounds` is missing."""
        return judging.grade(self, samples, rubric, bounds, name, direction, progress)

    def verdicts(self, items: Sequence[Shown], *, rubric: str, progress: Progress) -> Asked:
        """For `audit_judge`."""
        return judging.ask_for_audit(self, rubric, items, progress)


def _checked_price(price: Any) -> tuple[float, float]:
    match price:
        case [Real() as given, Real() as written] if all(0 <= each < math.inf for each in price):
            return float(given), float(written)
    raise EvalcoreError(
        f"price is that of a million input and of a million output tokens, as in (0.5, 2), but got {price!r}."
    )


def _checked_body(body: Mapping[str, Any]) -> dict[str, Any]:
    try:
        plain: dict[str, Any] = json.loads(json.dumps({**body}, allow_nan=False))
    except (TypeError, ValueError):
        raise EvalcoreError('extra_body is a JSON object, such as {"reasoning_effort": "low"}.') from None
    if taken := plain.keys() & _RESERVED.split():
        raise EvalcoreError(f"extra_body cannot set {min(taken)}, which evalcore sets itself.")
    if secret := _secret_in(plain):
        raise EvalcoreError(
            f"extra_body is recorded, so it cannot hold {secret}. Keys go in the environment."
        )
    return plain


def _secret_in(body: Mapping[str, Any]) -> str | None:
    """A schema's fields may be called anything, so only a name with text for its value counts."""
    for name, value in body.items():
        if isinstance(value, str) and may_be_secret(name):
            return name
        if isinstance(value, dict) and (inner := _secret_in(value)):
            return inner
    return None
