"""A suite's TOML file: an [[lm]] or [[samples]] table an eval, with the options of `evalcore score`."""

from __future__ import annotations

import difflib
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec

from evalcore._util.files import sample_runs_folder
from evalcore._util.text import listed
from evalcore.errors import EvalcoreError
from evalcore.inputs.files import plain_stem, reading_as
from evalcore.inputs.texts import read_text_file
from evalcore.models.language.causal_lm import CausalLM, load_causal_lm
from evalcore.models.language.documents import read_corpus
from evalcore.models.language.windows import Windowing
from evalcore.models.loading import model_source
from evalcore.models.served.client import DEFAULT_KEY_VARIABLE
from evalcore.models.served.endpoint import Endpoint
from evalcore.models.suites.checks import parse_check, served_judge
from evalcore.models.suites.evals import Eval, LanguageEval, SampledEval
from evalcore.models.suites.grading import Grades, Grading, take_directions
from evalcore.models.suites.recipes import Count, Decoding, Depth, Text
from evalcore.models.suites.sample_files import SampleFile
from evalcore.protocol import FIELDS

T = TypeVar("T")

_HEADER = re.compile(r"\s*\[\[?\s*[\"']?([\w-]+)[\"']?\s*\]\]?\s*(#.*)?")


class Suite(NamedTuple):
    """Its name is its file's whole path, unless it comes with evalcore."""

    name: str
    evals: list[Eval]
    experiment: str | None = None


class _Table(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    data: Text
    dataset: Text | None = None
    split: Literal["train", "selection", "test"] | None = None
    protocol: dict[Text, Text | int | float] = {}
    encoding: Text | None = None
    batch_size: Count | None = None
    prompt_column: Text | None = None
    id_column: Text | None = None
    group_column: Text | None = None
    slice_column: Text | None = None

    def columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__struct_fields__ if name.endswith("_column")}


class _Language(_Table, kw_only=True):
    window: Count | None = None
    stride: Count | None = None
    convention: Literal["lm-eval", "transformers"] = "lm-eval"
    bos: bool | None = None
    chat_template: bool = False
    join: bool = False
    limit: Count | None = None
    top_k: Count | list[Count] = []
    against: Text | None = None
    text_column: Text | None = None


class _Sampled(_Table, kw_only=True):
    draw: Depth = 1
    prompt: Text | None = None
    chat_template: bool | None = None
    check: Text | list[Text] = []
    score: Text | list[Text] = []
    bounds: tuple[float, float] | None = None
    k: Count | list[Count] = []
    diversity: bool = False
    higher_is_better: Text | list[Text] = []
    lower_is_better: Text | list[Text] = []
    count_failed_as: bool | None = None
    judge: Text | None = None
    judge_url: Text | None = None
    judge_api_key_env: Text = DEFAULT_KEY_VARIABLE
    rubric: Text | None = None
    expected_column: Text | None = None


def read_suite(
    path: str | Path,
    *,
    load_reference: Callable[[str], CausalLM] = load_causal_lm,
    against: str | None = None,
    connect_judge: Callable[[str], Endpoint | None] = lambda name: None,
) -> Suite:
    """Read a suite, or the shipped one of this name, with all its data. Every eval's first mistake is told.

    Args:
        against: A reference model for each [[lm]] table, in place of its own.
        connect_judge: Gives the endpoint of a judge's name, in place of the suite's `judge_url`.
    """
    path = _find(Path(path))
    text = read_text_file(path)
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise EvalcoreError(f"{path}: is not valid TOML: {error}") from None
    reader = _Reader(path, text.split("\n"), cache(load_reference), against, connect_judge)
    experiment = document.pop("experiment", None)
    if not (experiment is None or (isinstance(experiment, str) and experiment.strip())):
        reader.mistakes.append(f"{reader.place('', 0, 'experiment')}: experiment is a name, in quotes.")
    evals = [each for kind, tables in document.items() for each in reader.evals(kind, tables)]
    if reader.mistakes or not evals:
        raise EvalcoreError("\n".join(reader.mistakes) or f"{path}: has no [[lm]] or [[samples]] table.")
    is_shipped = path.parent == sample_runs_folder()
    return Suite(path.stem if is_shipped else str(path.resolve()), evals, experiment)


def _find(path: Path) -> Path:
    shipped = {each.stem: each for each in sample_runs_folder().glob("*.toml")}
    if path.exists() and not path.is_dir():
        return path
    if str(path) not in shipped:
        raise EvalcoreError(
            f"{path}: is not a suite's file. Name a TOML file first, or a suite that comes with evalcore: "
            f"{listed(sorted(shipped))}."
        )
    return shipped[str(path)]


class _KeyMistakeError(Exception):
    """The key that it is about, and the message."""


@contextmanager
def _about(key: str) -> Iterator[None]:
    try:
        yield
    except EvalcoreError as error:
        raise _KeyMistakeError(key, str(error)) from None


@dataclass
class _Reader:
    path: Path
    lines: list[str]
    load_reference: Callable[[str], CausalLM]
    against: str | None
    connect_judge: Callable[[str], Endpoint | None]
    mistakes: list[str] = field(default_factory=list)

    def evals(self, kind: str, tables: object) -> Iterator[Eval]:
        builders = {"lm": self._language, "samples": self._sampled}
        tables = [tables] if isinstance(tables, dict) else tables
        if kind not in builders or not (
            isinstance(tables, list) and all(isinstance(each, dict) for each in tables)
        ):
            self.mistakes.append(
                f"{self.place(kind, 0, kind)}: a suite has [[lm]] and [[samples]] tables and an experiment, "
                f"and {kind!r} is none of those here."
            )
            return
        for number, table in enumerate(tables):
            try:
                if table in tables[:number]:
                    raise _KeyMistakeError("", f"This eval repeats number {tables.index(table) + 1}.")
                yield builders[kind](table)
            except _KeyMistakeError as error:
                key, message = error.args
                self.mistakes.append(f"{self.place(kind, number, key)}, [[{kind}]] {number + 1}: {message}")

    def place(self, kind: str, number: int, key: str) -> str:
        """The line of a table's key, or else of its header. tomllib keeps no places."""
        headers = {row: found[1] for row, line in enumerate(self.lines) if (found := _HEADER.fullmatch(line))}
        start = next(iter([row for row, name in headers.items() if name == kind][number:]), None)
        stop = next((row for row in headers if start is None or row > start), len(self.lines))
        spelled = re.compile(rf"\s*[\"']?{re.escape(key).replace('_', '[-_]')}[\"']?\s*[=.]")
        row = next((row for row in range(start or 0, stop) if spelled.match(self.lines[row])), start)
        return str(self.path) if row is None else f"{self.path}, line {row + 1}"

    def _beside(self, name: str) -> Path:
        return self.path.parent / Path(name).expanduser()

    def _shared(self, table: _Table) -> dict[str, Any]:
        if built_in := [name for name in table.protocol if name in FIELDS or not name.isprintable()]:
            raise _KeyMistakeError("protocol", f"{built_in[0]!r} cannot name a field of your own.")
        return {
            "dataset": table.dataset or plain_stem(self._beside(table.data)),
            "split": table.split,
            "protocol": {name: str(value) for name, value in table.protocol.items()},
            "batch_size": table.batch_size,
        }

    def _language(self, given: Mapping[str, Any]) -> Eval:
        table = _checked(given, _Language)
        with _about("encoding"), reading_as(table.encoding), _about("data"):
            corpus = read_corpus(self._beside(table.data), lines=table.join, **table.columns()).first(
                table.limit
            )
        with _about("join"):
            corpus = corpus.joined() if table.join else corpus
        with _about("stride"):
            if table.window and table.stride:
                Windowing(table.window, table.stride, table.convention)
        if table.chat_template and (corpus.prompts is None or table.bos is not None):
            raise _KeyMistakeError(
                "chat_template", "A chat needs prompts and completions, and its template decides on the BOS."
            )
        against = self.against
        if table.against and not against:
            is_folder = self._beside(table.against).exists() or table.against.startswith((".", "/", "~"))
            with _about("against"):
                against = model_source(self._beside(table.against) if is_folder else table.against)
        return LanguageEval(
            corpus=corpus,
            window=table.window,
            stride=table.stride,
            convention=table.convention,
            bos=table.bos,
            chat_template=table.chat_template,
            top_k=_as_list(table.top_k),
            against=partial(self.load_reference, against) if against else None,
            **self._shared(table),
        )

    def _sampled(self, given: Mapping[str, Any]) -> Eval:
        own = {key: value for key, value in given.items() if _plain(key) in Decoding.__struct_fields__}
        table = _checked({key: given[key] for key in given if key not in own}, _Sampled, also=Decoding)
        decoding = _checked(own, Decoding)
        with _about("encoding"), reading_as(table.encoding):
            with _about("data"):
                file = SampleFile(self._beside(table.data), table.columns())
                prompts = file.prompts_to_draw()
            with _about("rubric"):
                rubric = table.rubric and read_text_file(self._beside(table.rubric))
        grading = self._grading(table, file, rubric)
        if max(_as_list(table.k), default=0) > table.draw:
            raise _KeyMistakeError(
                "k", f"pass@k needs at least k samples a prompt, but draw is {table.draw}."
            )
        with _about("check"):
            definition = grading.definition(prompts, table.draw)
        drawing = {"samples": table.draw, "system_prompt": table.prompt, "chat_template": table.chat_template}
        return SampledEval(
            prompts=prompts,
            drawing=drawing | decoding.arguments(),
            grade=grading,
            grading=definition,
            **self._shared(table),
        )

    def _grading(self, table: _Sampled, file: SampleFile, rubric: str | None) -> Grading:
        with _about("judge"):
            endpoint = self.connect_judge(table.judge) if table.judge else None
            if table.judge and table.judge_url and not endpoint:
                endpoint = Endpoint(
                    table.judge, base_url=table.judge_url, api_key_env=table.judge_api_key_env
                )
            judge = served_judge(endpoint, rubric)
        with _about("check"):
            if any(re.match(r"([^=:]+=)?column:", text) for text in _as_list(table.check)):
                raise EvalcoreError("A column cannot check samples that are yet to be drawn.")
            parse = partial(parse_check, file=file, scorer=None, judge=judge, folder=self.path.parent)
            checks = list(map(parse, _as_list(table.check)))
        with _about("score"):
            grades = [Grades.parse(text, judge, table.bounds) for text in _as_list(table.score)]
            if None in grades:
                raise EvalcoreError(
                    'Drawn samples have no scores but a judge\'s, as in score = "quality=judge".'
                )
        rating = {
            "ks": _as_list(table.k),
            "higher": _as_list(table.higher_is_better),
            "lower": _as_list(table.lower_is_better),
            "count_failed_as": table.count_failed_as,
        }
        graded = list(filter(None, grades))
        directions = take_directions(rating, [each.name for each in graded])
        return Grading(
            checks=checks, rating=rating, grades=graded, directions=directions, diversity=table.diversity
        )


def _checked(given: Mapping[str, Any], kind: type[T], *, also: type | None = None) -> T:
    """A key may be spelled as its option is, with hyphens."""
    known = [entry.name for each in (kind, also) if each for entry in msgspec.structs.fields(each)]
    values = {_plain(key): value for key, value in given.items()}
    for key in given:
        if _plain(key) not in known:
            close = difflib.get_close_matches(key[:100], known, n=1)
            advice = (
                f"Did you mean {close[0]}?" if close else f"The keys are {listed(known, most=len(known))}."
            )
            raise _KeyMistakeError(key, f"{key!r:.80} is not a key of this table. {advice}")
        if key != _plain(key) and _plain(key) in given:
            raise _KeyMistakeError(key, f"{key} is given twice, also as {_plain(key)}.")
    if "data" in known and "data" not in values:
        raise _KeyMistakeError("", 'It needs its file, as in data = "held-out.jsonl".')
    try:
        return msgspec.convert(values, kind)
    except msgspec.ValidationError as error:
        cause, _, where = str(error).rpartition(" - at ")
        key = re.findall(r"\$\.(\w+)", where)[-1]
        cause = cause.replace(" | null", "").replace("`", "")
        raise _KeyMistakeError(key, f"{key} cannot be {values[key]!r:.80}. {cause}.") from None


def _plain(key: str) -> str:
    return key.replace("-", "_")


def _as_list(value: T | list[T]) -> list[T]:
    return value if isinstance(value, list) else [value]
