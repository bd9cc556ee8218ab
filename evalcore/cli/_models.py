"""From the options that name a model to the model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from evalcore.cli._endpoints import endpoint
from evalcore.cli._options import specified
from evalcore.errors import EvalcoreError

if TYPE_CHECKING:
    from evalcore.models.language.causal_lm import CausalLM
    from evalcore.models.served.endpoint import Endpoint


def served_model(name: str, serving: dict[str, Any], loading: dict[str, Any]) -> Endpoint | None:
    """None for a model that is loaded here, which alone takes the `loading` options."""
    served = endpoint(name, serving)
    if served and (given := specified(loading)):
        raise EvalcoreError(
            f"--{min(given).replace('_', '-')} is for a model that is loaded here, and not served."
        )
    return served


def load_reference(source: str, loading: dict[str, Any]) -> CausalLM:
    """On the model's device, and in float32 whatever the model's type, which may be what is being tested."""
    from evalcore.models.language.causal_lm import load_causal_lm

    return load_causal_lm(source, **specified(loading | {"dtype": None, "revision": None}))
