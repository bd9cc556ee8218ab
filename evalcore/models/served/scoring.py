"""From a served model and texts to Predictions."""

from __future__ import annotations

from typing import Any

from evalcore.metrics.likelihood.predictions import Predictions
from evalcore.models.served.endpoint import Endpoint


def score_served(endpoint: Endpoint, texts: Any, **options: Any) -> Predictions:
    raise NotImplementedError
