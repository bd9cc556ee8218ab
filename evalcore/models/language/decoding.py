"""What shapes a sample, whether the model is local or served, and the conditions that record it."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

from evalcore.errors import EvalcoreError
from evalcore.protocol import Scheme, Setting, digest, fingerprint


@dataclass(frozen=True, slots=True)
class Decoding:
    """Everything that shapes a sample. A model's own generation defaults never apply unseen."""

    temperature: float
    top_p: float
    top_k: int | None
    max_new_tokens: int
    stop: tuple[str, ...]

    def __post_init__(self) -> None:
        rules = {
            "temperature": (0 <= self.temperature < math.inf, "at least 0"),
            "top_p": (0 < self.top_p <= 1, "above 0 and at most 1"),
            "top_k": (self.top_k is None or self.top_k >= 1, "at least 1"),
            "max_new_tokens": (self.max_new_tokens >= 1, "at least 1"),
            "stop": (all(self.stop), "text that is not empty"),
        }
        for name, (holds, wanted) in rules.items():
            if not holds:
                raise EvalcoreError(f"{name} must be {wanted}, but got {getattr(self, name)!r}.")

    def settings(self) -> dict[str, Any]:
        """The settings that have an effect."""
        neutral: dict[str, object] = {"top_p": 1, "top_k": None, "stop": ()}
        if self.temperature == 0:
            neutral |= {"top_p": self.top_p, "top_k": self.top_k}
        return {name: value for name, value in asdict(self).items() if (name, value) not in neutral.items()}

    def until_stop(self, text: str) -> str | None:
        """The text before the first stop, or None if it has none."""
        stops = [text.index(stop) for stop in self.stop if stop in text]
        return text[: min(stops)] if stops else None


def sample_seeds(prompts: Iterable[str], seed: int) -> list[int]:
    """A seed for each sample, from its prompt and its number, so that order does not matter."""
    drawn: Counter[str] = Counter()
    seeds = []
    for text in prompts:
        drawn[text] += 1
        seeds.append(int(digest(f"{seed} {drawn[text]} {text}"), 16))
    return seeds


def prompt_setting(system_prompt: str | None, *, own_format: bool, templated: bool) -> Setting:
    """Two models are prompted alike if each is in its own format, and also if neither had a template."""
    label = (system_prompt or "no system prompt") + ("" if own_format else ", no chat template")
    setting = Setting.of({"system_prompt": system_prompt, "chat_template": own_format}, label=label)
    plain = () if templated else (fingerprint(Scheme.UNTEMPLATED, system_prompt),)
    return replace(setting, fingerprints=(*setting.fingerprints, *plain))
