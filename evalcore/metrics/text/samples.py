"""Generated samples, grouped by the prompt that each answers."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from evalcore._util.arrays import Floats, Integers
from evalcore._util.text import counted, encodable
from evalcore.errors import EvalcoreError
from evalcore.evidence import Chart
from evalcore.metrics.estimates import result_from_evidence
from evalcore.metrics.examples import Examples, as_ids, is_absent
from evalcore.protocol import Setting, SettingLike, condition_settings, digest, sample_count, seed_in
from evalcore.result import Direction, Estimator, Metric, Result

SAMPLED_CONDITIONS = ("prompt", "sampling", "retrieval")
#: Declares a share that is averaged over each prompt's samples. More is better, unless it says otherwise.
sampled_rate = partial(
    Metric,
    direction=Direction.HIGHER,
    estimator=Estimator.RATE,
    conditions=SAMPLED_CONDITIONS,
    share=True,
    unbiased_in_n=True,
)

Answers = tuple[str, ...]

SEVERAL = (list, tuple, set, frozenset, np.ndarray)


class Depth(NamedTuple):
    """How many samples a prompt was meant to have, and how many samples fall short of that."""

    samples: int | str
    missing: int


class Samples:
    """What a model wrote, with one entry a sample in every argument.

    Args:
        outputs: The generated texts. None or NaN marks a sample that failed; empty text is an answer.
        prompt_ids: Samples that share one answer the same prompt. Left out, the prompts' texts group
            them, and without those every sample stands alone.
        prompts: The test items' texts, without a system prompt or shots: those belong in `prompt`.
        expected: The right answer, or a list of answers that are all right.
        groups: Prompts in one group, such as rewordings of one question, are not independent.
        slices: A category to filter the examples by.
        model, prompt, sampling, retrieval: The conditions. They travel with every result, as do the `seed`
            and the `notes`.

    >>> Samples(["Paris", "Lyon", None], prompt_ids=["fr", "fr", "de"])
    <Samples: 3 for 2 prompts>
    """

    #: Whether an absent output is a request that failed, and so no fault of the model's.
    were_requested = False

    def __init__(
        self,
        outputs: Iterable[object] | None = None,
        *,
        prompt_ids: Iterable[object] | None = None,
        prompts: Iterable[object] | None = None,
        expected: Iterable[object] | None = None,
        groups: Iterable[object] | None = None,
        slices: Iterable[object] | None = None,
        dataset: str | None = None,
        model: SettingLike | None = None,
        prompt: SettingLike | None = None,
        sampling: SettingLike | None = None,
        retrieval: SettingLike | None = None,
        seed: int | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        self.dataset, self.notes = dataset, tuple(notes)
        self.seed: int | None = seed_in(sampling) if seed is None else seed
        self.conditions = condition_settings(
            model=model, prompt=prompt, sampling=sampling, retrieval=retrieval
        )
        self.outputs = None if outputs is None else as_texts(outputs, name="outputs")
        count = None if self.outputs is None else len(self.outputs)
        ids = None if prompt_ids is None else as_ids(prompt_ids, name="prompt_ids", count=count)
        count = count if ids is None else len(ids)
        texts = None if prompts is None else as_ids(prompts, name="prompts", count=count)
        self.codes = first_seen_codes(ids or texts or range(count or 0))
        if not len(self.codes):
            raise EvalcoreError("There are no samples to score.")

        self.counts = np.bincount(self.codes)
        self._order = np.argsort(self.codes, kind="stable")
        self._offsets = np.concatenate([[0], np.cumsum(self.counts)])
        self._firsts = self._order[self._offsets[:-1]].tolist()
        self.ids = None if ids is None else [ids[index] for index in self._firsts]
        self.prompts: list[str] | None = self.by_prompt(texts, name="prompts")
        self.expected = self.by_prompt(None if expected is None else as_answers(expected), name="expected")
        self.groups = self.by_prompt(None if groups is None else as_ids(groups, name="groups"), name="groups")
        self.slices = self.by_prompt(
            None if slices is None else as_texts(slices, name="slices"), name="slices"
        )

    def __len__(self) -> int:
        return len(self.codes)

    def __repr__(self) -> str:
        return f"<Samples: {len(self):,} for {counted(len(self.counts), 'prompt')}>"

    def texts(self, purpose: str) -> list[str | None]:
        """The outputs, which `purpose` cannot do without."""
        if self.outputs is None:
            raise EvalcoreError(f"{purpose} needs the samples' outputs, but none were given.")
        return self.outputs

    def name_of(self, prompt: int) -> str:
        """How a message refers to a prompt."""
        known = self.ids or self.prompts
        return f"prompt {known[prompt][:60]!r}" if known else f"prompt {prompt + 1}"

    def by_prompt(self, values: Sequence[Any] | None, *, name: str) -> list[Any] | None:
        """One value a prompt, from one a sample. A prompt's samples must agree on it."""
        if values is None:
            return None
        self.require_length(len(values), name=name)
        kept = [values[index] for index in self._firsts]
        for value, code in zip(values, self.codes.tolist(), strict=True):
            if value != kept[code]:
                raise EvalcoreError(
                    f"The samples of {self.name_of(code)} disagree on {name}: "
                    f"{kept[code]!r:.80} and {value!r:.80}."
                )
        return kept

    def require_length(self, length: int, *, name: str) -> None:
        if length != len(self):
            raise EvalcoreError(f"{name} has {length:,} entries, but there are {len(self):,} samples.")

    def sums(self, values: ArrayLike) -> Floats:
        """Add up one value a sample into one a prompt."""
        return np.bincount(self.codes, np.asarray(values, dtype=np.float64)).astype(np.float64)

    def lists(self, values: pa.Array) -> pa.Array:
        """Gather one value a sample into one list a prompt."""
        return pa.ListArray.from_arrays(self._offsets.astype(np.int32), values.take(self._order))

    @cached_property
    def depth(self) -> Depth:
        """The largest count that a fifth of the prompts have, so that lost samples leave the protocol be.

        Where that would leave a third of the samples missing, the counts were never meant to be equal.
        """
        prompts = len(self.counts)
        usual = int(np.flatnonzero(5 * np.bincount(self.counts) >= prompts).max(initial=0))
        missing = int(np.maximum(usual - self.counts, 0).sum())
        if 3 * missing >= usual * prompts:
            return Depth(f"{self.counts.min()} to {self.counts.max()}", 0)
        return Depth(usual, missing)

    def all_notes(self) -> tuple[str, ...]:
        if not self.depth.missing:
            return self.notes
        short = np.count_nonzero(self.counts < int(self.depth.samples))
        return (
            f"{counted(self.depth.missing, 'sample')} missing: {short:,} of "
            f"{counted(len(self.counts), 'prompt')} had fewer than the usual {self.depth.samples}.",
            *self.notes,
        )

    def result(
        self,
        metric: Metric,
        columns: Mapping[str, Any],
        *,
        scorer: Setting | None,
        examples: Examples | None = None,
        dataset: str | None = None,
        charts: Sequence[Chart] = (),
        notes: Sequence[str] = (),
        **fields: Any,
    ) -> Result:
        """The Result of a metric whose evidence `columns` have a row a prompt."""
        examples, dataset = examples or self.examples, dataset or self.dataset
        return result_from_evidence(
            metric,
            pa.table({**examples.columns(), **self.shown, **columns}),
            dataset=dataset,
            protocol={
                "dataset": examples.dataset(dataset),
                "sample_count": sample_count(examples=len(self.counts), samples=self.depth.samples),
                "scorer": scorer,
            },
            conditions=self.conditions,
            seed=self.seed,
            notes=(*notes, *self.all_notes()),
            charts=charts,
            **fields,
        )

    @cached_property
    def shown(self) -> dict[str, pa.Array]:
        """The evidence columns that are for the eye."""
        answers = self.expected and [" | ".join(accepted) or None for accepted in self.expected]
        known = {"input": self.prompts, "expected": answers, "slice": self.slices}
        columns = {name: text_array(values) for name, values in known.items() if values}
        if self.outputs is not None:
            columns["outputs"] = self.lists(text_array(self.outputs))
        return columns

    @cached_property
    def examples(self) -> Examples:
        """The prompts, for a metric that does not look at the expected answers."""
        contents = self.prompts and [digest(text) for text in self.prompts]
        return Examples(ids=self.ids, contents=contents, groups=self.groups)

    def graded_against(self, key: Sequence[Answers] | None) -> Examples:
        """The prompts with their answer key: to change the key is to change the dataset."""
        questions = self.prompts or self.ids
        if not questions or not key:
            return self.examples
        contents = [
            digest("\0".join([question, *sorted(answers)]))
            for question, answers in zip(questions, key, strict=True)
        ]
        return replace(self.examples, contents=contents)


def first_seen_codes(keys: Iterable[object]) -> Integers:
    """Number the keys in the order that they first appear."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)


def as_flags(values: Iterable[object], *, name: str) -> Floats:
    """Yes-or-no values as 1 and 0, with NaN for those that are absent."""
    numeric = isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf"
    if numeric and (np.isin(flags := np.array(values, dtype=np.float64), (0, 1)) | np.isnan(flags)).all():
        return flags
    entries = as_list(values, name=name)
    return np.array([as_flag(entry, name, index) for index, entry in enumerate(entries)], dtype=np.float64)


def as_flag(value: Any, name: str, index: int) -> float:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, int | float) and value in (0, 1):
        return value
    if is_absent(value):
        return np.nan
    raise EvalcoreError(
        f"{name} must be true or false (1 or 0), or None for a failed sample, "
        f"but index {index} holds {value!r:.60}."
    )


def as_list(values: Iterable[object], *, name: str) -> list[Any]:
    """A user's list, array, tensor or Series as a list of plain values."""
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise EvalcoreError(f"{name} needs one entry a sample, but got one {type(values).__name__}.")
    return list(values.tolist() if hasattr(values, "tolist") else values)


def as_texts(values: Iterable[object], *, name: str) -> list[str | None]:
    """A user's texts, with None for those that are absent. A number stands for its digits."""
    return [
        value if isinstance(value, str) else _as_text(value, name) for value in as_list(values, name=name)
    ]


def as_answers(values: Iterable[object], *, name: str = "expected") -> list[Answers]:
    """Each entry as a tuple of trimmed texts, whether it was one text, several or none."""
    lists = (
        [entry]
        if isinstance(entry, str)
        else as_texts(entry if isinstance(entry, SEVERAL) else [entry], name=name)
        for entry in as_list(values, name=name)
    )
    return [tuple(trimmed(text) for text in texts if text and not text.isspace()) for texts in lists]


def trimmed(text: str) -> str:
    """A text without the space around it, and with one spelling of each accented letter."""
    return unicodedata.normalize("NFC", text.strip())


def text_array(texts: Sequence[str | None]) -> pa.Array:
    """Texts for the evidence. Half an emoji, as a cut-off sample can end in, has no UTF-8 form."""
    try:
        return pa.array(texts, pa.large_string())
    except UnicodeEncodeError:
        return text_array([text and encodable(text) for text in texts])


def _as_text(value: object, name: str) -> str | None:
    if is_absent(value):
        return None
    if not isinstance(value, int | float | np.number):
        raise EvalcoreError(f"{name} should hold text, but holds a {type(value).__name__}: {value!r:.60}.")
    return as_ids([value], name=name)[0]
