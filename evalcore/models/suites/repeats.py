"""A baseline's results as evals that can be run on another model.

Their data is the examples that are stored with them, or a file of the user's, and must have the recorded
fingerprint. No path, address, model or function that the store names is ever opened.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import msgspec
import pyarrow as pa

from evalcore._util.progress import Progress
from evalcore.analysis.identity import measured_alike
from evalcore.comparison.settings import fingerprints_agree, same_setting, same_weights
from evalcore.errors import EvalcoreError, EvidenceUnavailableError
from evalcore.metrics.examples import Examples
from evalcore.metrics.text.pass_at_k import pass_all_k, pass_at_k
from evalcore.metrics.text.rates import Outcomes, rate_result
from evalcore.metrics.text.samples import Samples
from evalcore.models.distributed import World
from evalcore.models.language.causal_lm import CausalLM
from evalcore.models.language.documents import Corpus, read_corpus
from evalcore.models.served.endpoint import Endpoint
from evalcore.models.served.usage import USAGE_METRICS
from evalcore.models.suites import recipes
from evalcore.models.suites.checks import Check, Judge
from evalcore.models.suites.evals import Eval, LanguageEval, Model, SampledEval, eval_key
from evalcore.models.suites.grading import Grades, placeholder_samples, rehearsed
from evalcore.models.suites.recipes import NotRepeatableError, Recipe, recipe_of
from evalcore.models.suites.sample_files import SampleFile
from evalcore.protocol import FIELDS, Scheme, Setting, digest
from evalcore.result import Result, settings_of
from evalcore.run import Run

#: What columns raise that are not as evalcore writes them.
_OF_ANOTHER_SHAPE = EvalcoreError, KeyError, TypeError, ValueError, AttributeError
MAX_ANSWERS_REGROUPED = 10


@dataclass(frozen=True, kw_only=True)
class Supplies:
    """What the user gave for the parts of an eval that a store cannot be trusted with."""

    files: Sequence[Path] = ()
    functions: Sequence[Check] = ()
    against: Callable[[], CausalLM] | None = None
    connect_judge: Callable[[str], Endpoint | None] = lambda name: None
    batch_size: int | None = None


class _Drawn(NamedTuple):
    """Samples, and a check's outcomes on them, which several results share."""

    samples: Samples
    progress: Progress
    outcomes: Callable[[Check], Outcomes]


_Measure = Callable[[_Drawn], Result]


class Repeats(NamedTuple):
    """The evals, and the results that they leave out, by the reason."""

    evals: list[Eval]
    left_out: dict[str, list[Result]]


@dataclass(frozen=True, kw_only=True)
class _Repeat(Eval):
    """An eval that gives the metrics that the baseline has, under its names and its own protocol fields."""

    inner: Eval
    originals: Sequence[Result]

    # Another run may hold grey results too, and so be another row.
    may_be_apart: ClassVar[bool] = False

    @property
    def subject(self) -> tuple[str, bool]:
        return self.inner.subject

    def is_among(self, results: Sequence[Result], of_model: str) -> bool:
        """The baseline's own suite gives the same results under another key."""
        own = [each for each in results if eval_key(each).startswith(of_model)]
        alike = (
            any(new.key == old.key and measured_alike(old, new) for new in own) for old in self.originals
        )
        has_extras = isinstance(self.inner, LanguageEval) and self.inner.against is not None
        return super().is_among(results, of_model) or (not has_extras and all(alike))

    @property
    def title(self) -> str:
        return self.inner.title

    def definition(self) -> object:
        labels = [
            [each.key, each.split, sorted(map(str, _carried(each).values()))] for each in self.originals
        ]
        return [self.inner.definition(), labels]

    def measure(self, model: Model, *, seed: int | None, world: World, progress: Progress) -> list[Result]:
        results = self.inner.measure(model, seed=seed, world=world, progress=progress)
        found = [_named_as(new, old) for old in self.originals for new in results if _is_repeat(new, old)]
        known = {each.metric for each in self.originals}
        extras = {*USAGE_METRICS, *recipes.OF_REFERENCE} - known
        return found + [each for each in results if each.metric in extras]


def _is_repeat(new: Result, old: Result) -> bool:
    return new.metric == old.metric and new.variant in ("", old.variant)


def _carried(result: Result) -> dict[str, Setting]:
    """The settings that the user stated. They hold again, as the data and the method are the same."""
    return {
        name: setting
        for name, setting in settings_of(result).items()
        if name == "retrieval" or name not in FIELDS
    }


def _named_as(new: Result, old: Result) -> Result:
    stated = _carried(old)
    return replace(
        new,
        variant=old.variant,
        split=old.split,
        protocol={**new.protocol, **{name: stated[name] for name in stated if name in old.protocol}},
        conditions={**new.conditions, **{name: stated[name] for name in stated if name in old.conditions}},
    )


def repeats_of(baseline: Run, supplies: Supplies) -> Repeats:
    """Every eval that can be repeated. A supplied file or function that fits none of them is refused."""
    planner = _Planner(supplies)
    groups: dict[str, list[tuple[Result, Recipe]]] = defaultdict(list)
    for result in _results(baseline):
        try:
            recipe = recipe_of(result)
        except NotRepeatableError as error:
            planner.left_out[str(error)].append(result)
        else:
            groups[_one_pass(result, recipe)].append((result, recipe))
    evals = list(filter(None, map(planner.eval_of, groups.values())))
    for path in supplies.files:
        if path not in planner.used:
            cause = planner.unreadable.get(path)
            raise EvalcoreError(
                cause
                or f"{path}: does not hold the data that {baseline.label} was measured on: its fingerprint "
                "differs from the recorded one. Leave out --data to use the examples in the store."
            )
    if any(check not in planner.used for check in supplies.functions):
        raise EvalcoreError(
            f"A --check is not the code that scored {baseline.label}: its fingerprint differs."
        )
    return Repeats(evals, dict(planner.left_out))


def _results(baseline: Run) -> Iterator[Result]:
    """A mean of seeds has no examples of its own, so the first seed stands for it."""
    members = [run for run in baseline.members if not run.has_failed] or [baseline]
    results = sorted(
        (each for run in members for each in run.evals().values()), key=lambda each: each.seed or 0
    )
    seen = set()
    for result in results:
        way = (
            result.key,
            *sorted((name, each.fingerprints or each.label) for name, each in result.protocol.items()),
        )
        if result.metric not in USAGE_METRICS and way not in seen:
            seen.add(way)
            yield result


def _one_pass(result: Result, recipe: Recipe) -> str:
    """Equal for results that one pass of a model makes. A dataset's content has the answers only for some."""
    dataset = result.protocol["dataset"]
    data = dataset.fingerprint(Scheme.CONTENT if recipe.windows else Scheme.IDS)
    settings = [msgspec.to_builtins(recipe.windows), recipe.drawing, _scores_completions(result)]
    return json.dumps([result.dataset, data, str(result.protocol.get("sample_count")), settings])


def _scores_completions(result: Result) -> bool:
    return str(result.protocol.get("masking")) == "completions"


@dataclass
class _Planner:
    supplies: Supplies
    left_out: dict[str, list[Result]] = field(default_factory=lambda: defaultdict(list))
    used: list[object] = field(default_factory=list)
    unreadable: dict[Path, str] = field(default_factory=dict)

    def eval_of(self, group: Sequence[tuple[Result, Recipe]]) -> Eval | None:
        results = [result for result, _ in group]
        try:
            inner, kept = self._language(group) if group[0][1].windows else self._sampled(group)
        except NotRepeatableError as error:
            self.left_out[str(error)] += results
            return None
        return _Repeat(dataset=inner.dataset, inner=inner, originals=kept) if kept else None

    def _data(self, results: Sequence[Result], read: Callable[..., Any], restore: Callable[..., Any]) -> Any:
        """From the evidence, or else from a supplied file. Both functions give None for other data.

        A file comes second, as no fingerprint shows where its prompts end.
        """
        given = None
        for path in self.supplies.files:
            try:
                if found := read(path):
                    self.used.append(path)
                    given = given or found
                self.unreadable[path] = ""
            except EvalcoreError as error:  # It may be another eval's file.
                self.unreadable.setdefault(path, str(error))
        cause = "The examples that are stored with it do not have the recorded fingerprint."
        for result in results:
            with suppress(*_OF_ANOTHER_SHAPE):
                try:
                    if result.evidence and (found := restore(result.evidence.table)):
                        return found
                except (EvidenceUnavailableError, NotRepeatableError) as error:
                    cause = str(error)
        if given is None:
            raise NotRepeatableError(f"{cause} Name its file with --data.")
        return given

    def _language(self, group: Sequence[tuple[Result, Recipe]]) -> tuple[Eval, list[Result]]:
        first, windows = group[0][0], group[0][1].windows
        assert windows is not None
        results = [result for result, _ in group]
        corpus = self._data(results, partial(_corpus_in, first), partial(_stored_corpus, first))
        kept = [result for result, recipe in group if not recipe.reference or self._has_reference(result)]
        inner = LanguageEval(
            dataset=first.dataset,
            corpus=corpus,
            window=windows.window,
            stride=windows.stride,
            convention=windows.convention,
            bos=None if windows.template else windows.bos,
            chat_template=windows.template,
            top_k=[int(found[1]) for each in kept if (found := recipes.TOP_K.fullmatch(each.metric))],
            against=self.supplies.against,
            shrinks=recipes.is_uncut(first),
            batch_size=self.supplies.batch_size,
        )
        return inner, kept

    def _has_reference(self, result: Result) -> bool:
        reference = result.protocol["reference"]
        if self.supplies.against is None:
            self.left_out[f"Its reference model is “{reference}”. Name it with --against."].append(result)
        elif not same_weights(reference, given := self.supplies.against().setting):
            raise EvalcoreError(f"--against gives {given}, whose weights are not those of “{reference}”.")
        return self.supplies.against is not None

    def _sampled(self, group: Sequence[tuple[Result, Recipe]]) -> tuple[Eval, list[Result]]:
        first, drawing = group[0][0], group[0][1].drawing
        assert drawing is not None
        results = [result for result, _ in group]
        prompts = self._data(results, partial(_prompts_in, results), partial(_stored_prompts, results))
        measures: list[tuple[Result, _Measure]] = []
        for result, recipe in group:
            try:
                measures.append((result, self._measure(result, recipe, prompts, drawing["samples"])))
            except EvalcoreError as error:
                self.left_out[str(error)].append(result)

        def grade(samples: Samples, progress: Progress) -> list[Result]:
            drawn = _Drawn(samples, progress, cache(lambda check: check(samples, progress)))
            return [replace(measure(drawn), variant=old.variant) for old, measure in measures]

        inner = SampledEval(
            dataset=first.dataset,
            prompts=prompts,
            drawing=drawing,
            grade=grade,
            grading=[
                (old.protocol["scorer"].label, old.protocol["scorer"].fingerprints) for old, _ in measures
            ],
            seed=first.seed or 0,
            batch_size=self.supplies.batch_size,
        )
        return inner, [old for old, _ in measures]

    def _measure(self, result: Result, recipe: Recipe, prompts: dict[str, Any], depth: int) -> _Measure:
        if diversity := recipes.diversity_measure(result):
            return lambda drawn: diversity(drawn.samples)
        scorer = result.protocol["scorer"]
        checks = [Check(each) for each in recipes.built_in_checks(scorer)] or list(self.supplies.functions)
        advice = (
            f"It was scored by the function “{recipe.function}”. Give it with --check python:FILE.py:NAME."
        )
        if rubric := recipe.rubric:
            if (endpoint := self.supplies.connect_judge(rubric.judge)) is None:
                raise NotRepeatableError(
                    f"It was scored by the judge “{rubric.judge}”. Give its --judge-url."
                )
            judge = Judge(endpoint, rubric.rubric)
            if rubric.bounds:
                grades = Grades(name=result.metric, judge=judge, bounds=rubric.bounds)
                return lambda drawn: grades.result(drawn.samples, result.definition.direction, drawn.progress)
            checks, advice = (
                [judge.check()],
                f"The judge at --judge-url is not the “{rubric.judge}” that scored it.",
            )
        for check in checks:
            with suppress(EvalcoreError):
                found = _counted_as(result, rehearsed(check, prompts, depth)).protocol["scorer"]
                if _same_scorer(found, scorer):
                    self.used.append(check)
                    return partial(_checked_as, result, check)
        raise NotRepeatableError(
            advice if recipe.function or rubric else f"Its check, “{scorer}”, has changed."
        )


def _same_scorer(found: Setting, recorded: Setting) -> bool:
    """A function with parts that have no fingerprint is taken to be the same. The rule notes the doubt."""
    return same_setting(found, recorded) or bool(found.doubt and found.fingerprints == recorded.fingerprints)


def _checked_as(result: Result, check: Check, drawn: _Drawn) -> Result:
    return _counted_as(result, drawn.outcomes(check))


def _counted_as(result: Result, outcomes: Outcomes) -> Result:
    failed = {"yes": True, "no": False}.get(str(result.protocol["scorer"].details.get("failed")))
    if found := recipes.PASS_AT_K.fullmatch(result.metric):
        measure = pass_at_k if found[1] == "at" else pass_all_k
        return measure(outcomes, k=int(found[2]), count_failed_as=failed)
    return rate_result(result.definition, outcomes, count_failed_as=failed)


def _is_data_of(result: Result, examples: Examples) -> bool:
    return bool(fingerprints_agree(result.protocol["dataset"], examples.dataset(None), Scheme.CONTENT))


def _is_corpus_of(result: Result, corpus: Corpus) -> bool:
    whole = map(str.__add__, corpus.prompts, corpus.texts) if corpus.prompts else corpus.texts
    is_split_alike = _scores_completions(result) == (corpus.prompts is not None)
    return is_split_alike and _is_data_of(result, Examples(contents=list(map(digest, whole))))


def _corpus_in(result: Result, path: Path) -> Corpus | None:
    """As `score lm` would read the file, also with --limit or --join."""
    count = result.protocol["sample_count"].details.get("examples")
    corpus = read_corpus(path).first(count if isinstance(count, int) else None)
    if not _is_corpus_of(result, corpus) and corpus.prompts is None:
        corpus = read_corpus(path, lines=True).joined()
    return corpus if _is_corpus_of(result, corpus) else None


def _column(table: pa.Table, name: str) -> list[Any] | None:
    return table[name].to_pylist() if name in table.column_names else None


def _stored_corpus(result: Result, load: Callable[[Sequence[str]], pa.Table]) -> Corpus | None:
    table = load(["id", "input", "cluster", "slice"])
    texts, prompts = table["input"].to_pylist(), None
    if _scores_completions(result):
        prompts = _prompts_within(texts, load(["positions", "token_bytes"]))
        texts = list(map(str.removeprefix, texts, prompts))
    ids = _column(table, "id") or [str(row + 1) for row in range(len(texts))]
    corpus = Corpus(ids, texts, prompts, _column(table, "cluster"), _column(table, "slice"))
    return corpus if _is_corpus_of(result, corpus) else None


def _prompts_within(texts: Sequence[str], table: pa.Table) -> list[str]:
    """What comes before each text's scored bytes. That is its prompt, if they run on to its end."""
    positions, sizes = _column(table, "positions"), _column(table, "token_bytes")
    if sizes is None or positions is None or any(at and at[-1] - at[0] >= len(at) for at in positions):
        raise NotRepeatableError("Its stored examples do not show where each prompt ends.")
    return [
        text.encode()[: len(text.encode()) - sum(scored)].decode(errors="ignore")
        for text, scored in zip(texts, sizes, strict=True)
    ]


def _are_prompts_of(results: Sequence[Result], prompts: dict[str, Any]) -> bool:
    samples = placeholder_samples(prompts, 1, None)
    ways = samples.examples, samples.graded_against(samples.expected)
    return all(any(_is_data_of(result, examples) for examples in ways) for result in results)


def _prompts_in(results: Sequence[Result], path: Path) -> dict[str, Any] | None:
    prompts = SampleFile(path, {}).prompts_to_draw()
    return prompts if _are_prompts_of(results, prompts) else None


def _stored_prompts(
    results: Sequence[Result], load: Callable[[Sequence[str]], pa.Table]
) -> dict[str, Any] | None:
    table = load(["id", "content", "input", "expected", "cluster", "slice"])
    prompts = {
        "prompt_ids": _column(table, "id"),
        "prompts": table["input"].to_pylist(),
        "expected": None,
        "groups": _column(table, "cluster"),
        "slices": _column(table, "slice"),
    }
    if shown := _column(table, "expected"):
        prompts["expected"] = list(map(_answers, prompts["prompts"], shown, table["content"].to_pylist()))
    return prompts if _are_prompts_of(results, prompts) else None


def _answers(prompt: str, shown: str | None, content: str) -> list[str]:
    """Several right answers are shown with " | " between them, which one answer may hold too."""
    parts = shown.split(" | ") if shown else []
    for joins in (
        product(("\0", " | "), repeat=len(parts) - 1) if 1 < len(parts) <= MAX_ANSWERS_REGROUPED else ()
    ):
        answers = "".join(map(str.__add__, parts, [*joins, ""])).split("\0")
        if digest("\0".join([prompt, *sorted(answers)])) == content:
            return answers
    return parts
