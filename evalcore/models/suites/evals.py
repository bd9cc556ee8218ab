"""An eval holds its data and every setting, and lacks only a model."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

from evalcore._util.progress import Progress, silent
from evalcore._util.text import counted
from evalcore.errors import EvalcoreError
from evalcore.metrics.estimates import all_with_protocol
from evalcore.metrics.likelihood.tokenizers import describe_tokenizer
from evalcore.metrics.suites import language_metrics
from evalcore.metrics.text.samples import Samples
from evalcore.models.distributed import World
from evalcore.models.language.causal_lm import CausalLM
from evalcore.models.language.documents import Corpus
from evalcore.models.language.sampling import draw_samples, eos_ids
from evalcore.models.language.scoring import score_texts
from evalcore.models.served.endpoint import Endpoint
from evalcore.models.served.usage import USAGE_METRICS, usage_results
from evalcore.protocol import Scheme, digest
from evalcore.result import Result, errored_samples, settings_of

Model = CausalLM | Endpoint
#: In a result's details: the eval and the model that it is of, and the most tokens that the model can read.
EVAL_KEY, CONTEXT_LIMIT = "eval", "context_limit"
_UNFINISHED = "-unfinished"
_NO_VOCABULARY = "A served model gives no top-k accuracy or KL divergence, which need the whole vocabulary."


def _lacks_answers(result: Result) -> bool:
    is_served = any(each.is_served for each in settings_of(result).values())
    return (
        is_served
        and result.metric not in USAGE_METRICS
        and bool(errored_samples(result)[0] or result.details.get("failed") or result.details.get("missing"))
    )


def eval_key(result: Result) -> str:
    return str(result.details.get(EVAL_KEY, "")).removesuffix(_UNFINISHED)


def is_finished(result: Result) -> bool:
    """Whether no request of its eval is still to be asked again."""
    return not str(result.details.get(EVAL_KEY, "")).endswith(_UNFINISHED)


def model_key(model: Model) -> str:
    """A digest of all that a model brings to its results."""
    if isinstance(model, Endpoint):
        return digest(json.dumps([model.identity, model.price]))
    tokenizer = describe_tokenizer(model.tokenizer)
    tokens = tokenizer and tokenizer.setting.fingerprints
    return digest(json.dumps([model.setting.fingerprints[0], tokens, sorted(eos_ids(model))]))


@dataclass(frozen=True, kw_only=True)
class Eval(ABC):
    """One measurement that can be made of any model.

    Attributes:
        protocol: Fields of the user's own.
        batch_size: It changes only the speed.
    """

    dataset: str
    split: str | None = None
    protocol: Mapping[str, str] = field(default_factory=dict)
    batch_size: int | None = None

    #: Whether its results may lie in another run than those of the evals beside it.
    may_be_apart: ClassVar[bool] = True

    @property
    def subject(self) -> tuple[str, bool]:
        """Its dataset, and whether it samples. An edited eval takes the place of one with the same."""
        return self.dataset, isinstance(self, SampledEval)

    @staticmethod
    def subject_of(result: Result) -> tuple[str, bool]:
        return result.dataset, "sampling" in result.conditions

    def is_among(self, results: Sequence[Result], of_model: str) -> bool:
        """Whether it has been run, going by some of a model's results."""
        return self.key(of_model) in map(eval_key, results)

    @property
    @abstractmethod
    def title(self) -> str:
        """What it does, in a few words."""

    @abstractmethod
    def definition(self) -> object:
        """All that its results depend on besides the model and the seed, as JSON values."""

    @abstractmethod
    def measure(self, model: Model, *, seed: int | None, world: World, progress: Progress) -> list[Result]:
        """Every process of the world calls this. Only the leader gets results."""

    def key(self, of_model: str) -> str:
        """Equal for results of this eval and of the model with this `model_key`, whatever it is called."""
        return f"{of_model}-{self._digest}"

    def run(
        self,
        model: Model,
        *,
        seed: int | None = None,
        world: World | None = None,
        progress: Progress = silent,
    ) -> list[Result]:
        """Its results, each marked with the `key`, or with another while some requests have failed."""
        world, key = world or World(), self.key(model_key(model))
        results = self.measure(model, seed=seed, world=world, progress=progress if world.leads else silent)
        mark = {EVAL_KEY: key + _UNFINISHED * any(map(_lacks_answers, results))}
        return [
            replace(each, split=self.split or each.split, details={**each.details, **mark})
            for each in all_with_protocol(results, self.protocol)
        ]

    @cached_property
    def _digest(self) -> str:
        return digest(
            json.dumps([self.dataset, self.split, self.protocol, self.definition()], sort_keys=True)
        )


@dataclass(frozen=True, kw_only=True)
class LanguageEval(Eval):
    """What `score lm` measures. The settings are those of `score_texts`.

    Attributes:
        against: Gives the reference model, which is loaded when it is first needed.
        shrinks: Whether a model that reads less than the window may use its own limit.
    """

    corpus: Corpus
    window: int | None = None
    stride: int | None = None
    convention: str = "lm-eval"
    bos: bool | None = None
    chat_template: bool = False
    top_k: Sequence[int] = ()
    against: Callable[[], CausalLM] | None = None
    shrinks: bool = False

    @property
    def title(self) -> str:
        what = counted(len(self.corpus.texts), "text" if self.corpus.prompts is None else "completion")
        return f"{self.dataset}: likelihood of {what}" + (f", window {self.window:,}" if self.window else "")

    def definition(self) -> object:
        windows = [self.window, self.stride, self.convention, self.bos, self.chat_template]
        return [self.corpus, windows, sorted(set(self.top_k)), self.against and model_key(self.against())]

    def measure(self, model: Model, *, seed: int | None, world: World, progress: Progress) -> list[Result]:
        is_served = isinstance(model, Endpoint)
        limit = None if isinstance(model, Endpoint) else model.longest_context
        too_long = self.shrinks and limit and (self.window or 0) > limit
        predictions = score_texts(
            model,
            self.corpus.texts,
            prompts=self.corpus.prompts,
            example_ids=self.corpus.ids,
            groups=self.corpus.groups,
            slices=self.corpus.slices,
            dataset=self.dataset,
            window=None if too_long else self.window,
            stride=None if too_long else self.stride,
            convention=self.convention,
            bos=self.bos,
            chat_template=self.chat_template,
            against=None if is_served else self.against and self.against(),
            batch_size=self.batch_size,
            distributed=world.size > 1,
            progress=progress,
        )
        if too_long and not (
            predictions.setup.context and predictions.setup.context.fingerprint(Scheme.UNCUT)
        ):
            raise EvalcoreError(
                f"{model.setting} reads at most {limit:,} tokens, which cuts texts that the baseline read "
                f"whole. Measure both with --window {limit}."
            )
        results = language_metrics(predictions, top_k=() if is_served else self.top_k) if world.leads else []
        notes = [_NO_VOCABULARY] * (is_served and bool(self.top_k or self.against))
        details = {CONTEXT_LIMIT: limit} if limit else {}
        return [
            replace(each, details={**each.details, **details}, notes=(*each.notes, *notes))
            for each in results
        ]


@dataclass(frozen=True, kw_only=True)
class SampledEval(Eval):
    """What `score samples --draw` measures.

    Attributes:
        prompts: The lists that Samples takes, with an entry a prompt.
        drawing: The other arguments of `draw_samples`.
        grade: Makes the results of the samples.
        grading: Stands for what `grade` does, as JSON values.
        seed: For where none is given.
    """

    prompts: Mapping[str, Any]
    drawing: Mapping[str, Any]
    grade: Callable[[Samples, Progress], list[Result]]
    grading: object
    seed: int = 0

    @property
    def title(self) -> str:
        prompts = counted(len(self.prompts["prompts"]), "prompt")
        return f"{self.dataset}: {counted(self.drawing['samples'], 'sample')} for each of {prompts}"

    def definition(self) -> object:
        return [self.prompts, self.drawing, self.grading, self.seed]

    def measure(self, model: Model, *, seed: int | None, world: World, progress: Progress) -> list[Result]:
        speed: dict[str, Any] = {"batch_size": self.batch_size} if self.batch_size else {}
        samples = draw_samples(
            model,
            **self.prompts,
            **self.drawing,
            **speed,
            dataset=self.dataset,
            seed=self.seed if seed is None else seed,
            distributed=world.size > 1,
            progress=progress,
        )
        return [*self.grade(samples, progress), *usage_results(samples)] if world.leads else []
