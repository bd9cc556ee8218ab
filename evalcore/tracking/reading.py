"""What a stored run means: its records, its plain metrics and its declarations, put together."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import TypeVar

from evalcore._util.redaction import redact, redact_values
from evalcore.result import ResultKey
from evalcore.run import Run, divergence, short_id
from evalcore.tracking.backend.address import Address
from evalcore.tracking.backend.artifacts import Artifacts
from evalcore.tracking.declarations import in_force, with_declaration
from evalcore.tracking.evaluations.lazy import with_evaluations
from evalcore.tracking.format import documents
from evalcore.tracking.format.display import users_parameters
from evalcore.tracking.format.documents import (
    DECLARATION,
    ORIGIN_TAG,
    RESULTS,
    SERIES,
    DeclarationDocument,
    Document,
    ResultsDocument,
    UnreadableError,
)
from evalcore.tracking.format.records import StoredMeasurement, read_record
from evalcore.tracking.format.stored_run import PARENT_TAG, StoredRun
from evalcore.tracking.format.sums import RunEvidence
from evalcore.tracking.plain_metrics import PlainReader, with_scale

_MLFLOW_PROVENANCE = {
    "mlflow.source.name": "source",
    "mlflow.source.git.commit": "commit",
    "mlflow.user": "user",
}
_RESERVED_TAGS = (documents.PREFIX, "mlflow.")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_MILLISECOND = 10**14

D = TypeVar("D", bound=Document)


@dataclass(slots=True)
class Contents:
    """What a run holds. `records` has what each call to `log` stored, by the id of its record."""

    measurements: list[StoredMeasurement] = field(default_factory=list)
    model: str | None = None
    provenance: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    declarations: Iterable[DeclarationDocument] = ()
    records: dict[str, list[StoredMeasurement]] = field(default_factory=dict)


def read_records(stored: StoredRun) -> Contents:
    """What evalcore logged to a run, oldest first. A bad record hides no other."""
    contents, first_size = Contents(), 0
    found = documents.from_tags(stored.tags)
    for place, (identifier, text) in enumerate(found.get(RESULTS, {}).items()):
        try:
            document = documents.decode(text, ResultsDocument)
            # An import, or what waited in the outbox, is dated by the run that was made for it.
            is_timed = (place and not document.replaces) or ORIGIN_TAG not in stored.tags
            logged = stored.dated(int(identifier[:13]) if is_timed and identifier[:13].isdecimal() else 0)
            series = found.get(SERIES, {}).get(document.series)
            contents.records[identifier] = read_record(document, series, logged)
        except UnreadableError as error:
            contents.problems.append(_problem(RESULTS, identifier, error))
        else:
            if document.replaces or not place:
                contents.measurements[:first_size] = contents.records[identifier]
                first_size = len(contents.records[identifier])
            else:
                contents.measurements += contents.records[identifier]
            contents.model = document.model or contents.model
            contents.provenance |= document.provenance
    if DECLARATION in found:
        declared = read_documents(stored, DECLARATION, DeclarationDocument, contents.problems)
        contents.declarations = in_force(declared).values()
    return contents


def read_contents(stored: StoredRun, plain: PlainReader | None) -> Contents:
    """A run's results as they now stand, with its plain metrics if a reader is given."""
    contents = read_records(stored)
    measurements = contents.measurements
    if plain and stored.metrics:
        # People also log a result's value by hand, which says less than its record.
        names = {each.series.key.metric for each in measurements}
        has_tokenizer = any("tokenizer" in each.settings for each in contents.declarations)
        found = plain.measurements(stored, has_tokenizer=has_tokenizer)
        measurements += [each for each in found if each.series.key.metric not in names]
    for declaration in contents.declarations:
        measurements = [with_declaration(each, declaration) for each in measurements]
    if stored.metrics:
        measurements = list(map(with_scale, measurements))
    if len({each.series.key for each in measurements}) < len(measurements):  # Most runs have one of each.
        measurements = list({(each.series.key, each.entry.step): each for each in measurements}.values())
    contents.measurements = measurements
    if contents.model is None:
        models = (each.conditions["model"].label for each in measurements if "model" in each.conditions)
        contents.model = next(models, None) or (plain.model(stored) if plain else None)
    return contents


def read_documents(stored: StoredRun, kind: str, schema: type[D], problems: list[str]) -> dict[str, D]:
    """A run's documents of one kind by id, oldest first. What cannot be read is added to `problems`."""
    found = {}
    for identifier, text in documents.from_tags(stored.tags).get(kind, {}).items():
        try:
            found[identifier] = documents.decode(text, schema)
        except UnreadableError as error:
            problems.append(_problem(kind, identifier, error))
    return found


def read_run(
    stored: StoredRun,
    address: Address,
    *,
    experiment: str | None,
    plain: PlainReader | None = None,
    wanted: Callable[[ResultKey], bool] | None = None,
) -> Run:
    """The Run that a stored run holds, with all of its series or those that are `wanted`."""
    contents = read_contents(stored, plain)
    artifacts = Artifacts(address, stored.run_id, stored.artifact_uri)
    evidence = RunEvidence(artifacts.find, remote=artifacts.are_remote)
    noted_by_mlflow = {
        name: redact(stored.tags[tag])
        for tag, name in _MLFLOW_PROVENANCE.items()
        if tag in stored.tags and not contents.provenance
    }
    chosen = [each for each in contents.measurements if wanted is None or wanted(each.series.key)]
    results = (each.result(evidence.named(each.entry.evidence, each.entry.sums)) for each in chosen)
    return Run(
        name=run_name(stored),
        results=tuple(with_evaluations(results, chosen, stored, address)),
        run_id=stored.run_id,
        model=contents.model,
        experiment=experiment,
        started=as_datetime(stored.started),
        status=stored.status,
        provenance=contents.provenance or noted_by_mlflow,
        origin=stored.tags.get(ORIGIN_TAG),
        problems=tuple(contents.problems),
        params=redact_values(
            users_parameters(stored.params, [*contents.measurements, *chain(*contents.records.values())])
            if ORIGIN_TAG in stored.tags
            else stored.params
        ),
        tags=user_tags(stored),
        parent_id=stored.tags.get(PARENT_TAG),
        ignored_params=plain.ignored_params(stored) if plain else frozenset(),
        diverged_by=divergence(
            (each.series.key, each.entry.step, each.entry.value) for each in contents.measurements
        ),
    )


def user_tags(stored: StoredRun) -> dict[str, str]:
    """The tags that neither MLflow nor evalcore set, without secrets."""
    own = {key: text for key, text in stored.tags.items() if not key.startswith(_RESERVED_TAGS)}
    return own and redact_values(own)


def run_name(stored: StoredRun) -> str:
    return stored.name or short_id(stored.run_id)


def as_datetime(milliseconds: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=clamp_timestamp(milliseconds))


def clamp_timestamp(milliseconds: int) -> int:
    """Clients have been known to log microseconds, which would be a year that no date type holds."""
    return min(max(milliseconds, 0), _LAST_MILLISECOND)


def _problem(kind: str, identifier: str, error: UnreadableError) -> str:
    return f"The record in the tag {documents.PREFIX}{kind}.{identifier} {error}."
