"""The declaration of a metric that a user only names."""

import re

from evalcore.errors import EvalcoreError
from evalcore.metrics.text.samples import SAMPLED_CONDITIONS
from evalcore.result import Direction, Estimator, Metric

# Whole names only: "reward_hacking" and "toxicity_score" show how little one word of a name tells.
_HIGHER = "accuracy auc bleu chrf comet f1 grade helpfulness meteor quality rating reward rouge win_rate"
_LOWER = "cer cost error latency loss mae mse rmse ter toxicity wer"
_IMPLIED = dict.fromkeys(_HIGHER.split(), Direction.HIGHER) | dict.fromkeys(_LOWER.split(), Direction.LOWER)
_SPELLINGS = {"chrf": "chrF"} | {
    name: name.upper()
    for name in ("auc", "bleu", "cer", "comet", "mae", "meteor", "mse", "rmse", "rouge", "ter", "wer")
}


def metric_name(name: object) -> str:
    """A name as a column has it.

    >>> metric_name("Judge's grade"), metric_name("chrF++")
    ('judge_s_grade', 'chrf_plus_plus')
    """
    words = re.findall(r"[^\W_]+", name.lower().replace("+", " plus ")) if isinstance(name, str) else []
    if not words:
        raise EvalcoreError(f'A score needs a name, such as name="reward", but got {name!r}.')
    return "_".join(words)


def as_direction(direction: object) -> Direction:
    if direction not in tuple(Direction):
        raise EvalcoreError(f'direction is "higher", "lower" or "none", but got {direction!r}.')
    return Direction(str(direction))


def implied_direction(name: str) -> Direction:
    return _IMPLIED.get(metric_name(name), Direction.NONE)


def named_metric(name: str, direction: Direction | str | None, estimator: Estimator, about: str) -> Metric:
    key = metric_name(name)
    label = " ".join(_SPELLINGS.get(word, word) for word in name.replace("_", " ").split())
    return Metric(
        key,
        label[0].upper() + label[1:] if label.split()[0].islower() else label,
        implied_direction(name) if direction is None else as_direction(direction),
        estimator,
        conditions=SAMPLED_CONDITIONS,
        share=estimator is Estimator.RATE,
        unbiased_in_n=estimator is not Estimator.WHOLE_SET,
        about=about,
    )
