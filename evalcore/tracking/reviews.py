"""What a team decides about its results: its criteria, its baseline, notes, frozen reviews and tables.

They are documents in a run of their own in each experiment. Each has its own tag, which is never edited, so
two people who write at once both keep theirs.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime

import msgspec

from evalcore.analysis.criteria import Amount, Criteria
from evalcore.analysis.table_spec import TableSpec
from evalcore.errors import EvalcoreError
from evalcore.protocol import digest, is_digest
from evalcore.run import Run, first_run
from evalcore.tracking.backend.address import Address, StoreLike
from evalcore.tracking.backend.artifacts import Artifacts
from evalcore.tracking.backend.client import connected
from evalcore.tracking.format.documents import (
    BASELINE_TAG,
    CRITERIA,
    DECLARATION,
    FORMAT,
    FROZEN,
    NOTE,
    PROMOTION,
    REVIEWS_TAG,
    TABLE,
    CriteriaDocument,
    DeclarationDocument,
    Document,
    FrozenDocument,
    NoteDocument,
    PromotionDocument,
    TableDocument,
    from_tags,
    now_in_milliseconds,
)
from evalcore.tracking.format.stored_run import StoredRun
from evalcore.tracking.provenance import current_user
from evalcore.tracking.reading import as_datetime, read_documents
from evalcore.tracking.writing import Writer

NOTE_LIMIT = 100_000
_RESAVE_MILLISECONDS = 86_400_000

_DESCRIPTION = (
    "evalcore keeps this experiment's criteria, promotions, notes, frozen reviews and tables here. "
    "Deleting it hides them."
)


@dataclass(frozen=True, slots=True)
class Note:
    """A remark or a decision.

    Attributes:
        week: The review that it belongs to, such as "2026-W52".
        run_id: The run that it is about, if any, or the first of its candidate's.
        reference, subject: That candidate's runs and step, and its name, as they were when it was written.
        decision: A word or two, such as "ship", if it records one.
    """

    note_id: str
    text: str
    author: str
    written: datetime
    week: str | None
    run_id: str | None
    decision: str | None
    reference: str | None = None
    subject: str | None = None


@dataclass(frozen=True, slots=True)
class Promotion:
    """A candidate was made the baseline.

    Attributes:
        reference, name: Its runs and step, and what it was called.
        steps: The last step that each of those runs had then evaluated.
        replaces: The name of the baseline before it, if one was pinned.
        week, standing: The review that it was promoted from, if any, and how it stood there.
    """

    promotion_id: str
    reference: str
    steps: Sequence[int | None]
    name: str
    replaces: str | None
    week: str | None
    standing: str | None
    text: str
    author: str
    written: datetime


@dataclass(frozen=True, slots=True)
class SavedCriteria:
    """An experiment's criteria, with who set them and when."""

    criteria_id: str
    criteria: Criteria
    author: str
    written: datetime


@dataclass(frozen=True, slots=True)
class FrozenReview:
    """A review as it read when it was frozen."""

    review_id: str
    title: str
    author: str
    written: datetime
    week: str
    _file: str = field(repr=False)
    _artifacts: Artifacts = field(repr=False)

    def read(self) -> str:
        """The document, exactly as it was given. Whoever can write to the store may have made it."""
        try:
            content = (
                self._artifacts.find(f"{self._file}.json").read_bytes() if is_digest(self._file) else b""
            )
        except (EvalcoreError, OSError) as error:
            raise EvalcoreError(f"This frozen review cannot be read. {error}") from None
        if digest(content) != self._file:
            raise EvalcoreError(
                "This review's file was changed after it was frozen. Restore it from a backup."
            )
        return content.decode(errors="replace")


def pin_baseline(experiment: str, run: str | None, *, tracking_uri: StoreLike = None) -> None:
    """Pin a run, given as `RUN_ID` or `RUN_ID@STEP`, where MLflow's UI also looks. None unpins it."""
    with _in_experiment(experiment, tracking_uri) as (writer, experiment_id):
        _pin(writer, experiment_id, run)


def _pin(writer: Writer, experiment_id: str, run: str | None) -> None:
    value = ""
    if run:
        # A candidate is pinned by its first run, from which the rest are found again.
        run_id, _, step = first_run(run).partition("@")
        writer.existing(run_id)
        value = msgspec.json.encode(_Pin(run_id, int(step))).decode() if step else run_id
    writer.client.set_experiment_tag(experiment_id, BASELINE_TAG, value)


def promote(
    experiment: str,
    candidate: Run,
    *,
    replaces: str | None,
    week: str | None = None,
    standing: str | None = None,
    text: str = "",
    author: str | None = None,
    tracking_uri: StoreLike = None,
) -> None:
    """Make a candidate the baseline, and add that to the experiment's history."""
    if not candidate.shown():
        raise EvalcoreError(f"{candidate.label!r} has no result, so nothing could be compared with it.")
    _check_length(text)
    record = PromotionDocument(
        format=FORMAT,
        reference=candidate.held_in_place().reference,
        steps=[run.last_step for run in candidate.members or (candidate,)],
        name=candidate.held_in_place().label,
        replaces=replaces,
        week=week,
        standing=standing,
        text=text,
        author=author or current_user(),
        written=now_in_milliseconds(),
    )
    with _in_experiment(experiment, tracking_uri) as (writer, experiment_id):
        stored = _reviews_run(writer, experiment_id)
        _pin(writer, experiment_id, record.reference)
        writer.add_document(stored, PROMOTION, record)


def set_criteria(
    experiment: str, criteria: Criteria, *, author: str | None = None, tracking_uri: StoreLike = None
) -> None:
    """Replace an experiment's criteria. Empty ones restore the default."""
    document = CriteriaDocument(
        format=FORMAT,
        improve=list(criteria.improve),
        guardrails={name: str(amount or "") for name, amount in criteria.guardrails.items()},
        directions=dict(criteria.directions),
        author=author or current_user(),
        written=now_in_milliseconds(),
    )
    _add_document(experiment, CRITERIA, document, tracking_uri)


def pinned_reference(tag: str | None) -> str | None:
    """`RUN_ID` or `RUN_ID@STEP`, from either form of the baseline tag that MLflow's UI reads."""
    try:
        pin = msgspec.json.decode(tag or "", type=_Pin)
    except msgspec.DecodeError:
        return tag or None
    return pin.run_id if pin.step is None else f"{pin.run_id}@{pin.step}"


def add_note(
    experiment: str,
    text: str,
    *,
    week: str | None = None,
    reference: str | None = None,
    subject: str | None = None,
    decision: str | None = None,
    author: str | None = None,
    tracking_uri: StoreLike = None,
) -> str:
    """Record a note, about the candidate of this reference and name if one is given. Returns its id."""
    if not (text.strip() or decision):
        raise EvalcoreError("The note is empty.")
    _check_length(text)
    author = author or current_user()
    note = NoteDocument(
        format=FORMAT,
        text=text,
        author=author,
        written=now_in_milliseconds(),
        week=week,
        run=reference and first_run(reference).partition("@")[0],
        decision=decision,
        reference=reference,
        subject=subject,
    )
    with _in_experiment(experiment, tracking_uri) as (writer, experiment_id):
        stored = _reviews_run(writer, experiment_id)
        # A server that hung may have stored it after all, and its author then saves it again.
        for note_id, last in list(read_documents(stored, NOTE, NoteDocument, []).items())[-1:]:
            is_recent = abs(note.written - last.written) < _RESAVE_MILLISECONDS
            if is_recent and msgspec.structs.replace(last, written=note.written) == note:
                return note_id
        return writer.add_document(stored, NOTE, note)


def _check_length(text: str) -> None:
    if len(text) > NOTE_LIMIT:
        raise EvalcoreError(f"A note holds up to {NOTE_LIMIT:,} characters, but this one has {len(text):,}.")


def freeze_review(
    experiment: str,
    document: str,
    *,
    week: str,
    title: str = "",
    author: str | None = None,
    tracking_uri: StoreLike = None,
) -> str:
    """Store a review's document for good, and return its id. A week may be frozen more than once."""
    content = document.encode(errors="replace")
    file = digest(content)
    frozen = FrozenDocument(
        format=FORMAT,
        title=title,
        author=author or current_user(),
        written=now_in_milliseconds(),
        week=week,
        file=file,
    )
    with _in_experiment(experiment, tracking_uri) as (writer, experiment_id):
        stored = _reviews_run(writer, experiment_id)
        writer.artifacts(stored).save(f"{file}.json", content)
        return writer.add_document(stored, FROZEN, frozen)


def save_table(
    experiment: str,
    name: str,
    table: TableSpec | None,
    *,
    content: str = "",
    author: str | None = None,
    tracking_uri: StoreLike = None,
) -> None:
    """Keep a table under a name, in place of any that had it. `content` is a digest of what it shows now."""
    document = TableDocument(
        format=FORMAT,
        name=name,
        table=table,
        content=content,
        author=author or current_user(),
        written=now_in_milliseconds(),
    )
    _add_document(experiment, TABLE, document, tracking_uri)


def declare_for_experiment(experiment: str, declaration: DeclarationDocument, address: Address) -> None:
    """Keep a declaration with the experiment's reviews, from where it applies to all of its runs."""
    _add_document(experiment, DECLARATION, declaration, address)


def read_notes(stored: StoredRun) -> list[Note]:
    return [
        Note(
            note_id,
            it.text,
            it.author,
            as_datetime(it.written),
            it.week,
            it.run,
            it.decision,
            it.reference,
            it.subject,
        )
        for note_id, it in read_documents(stored, NOTE, NoteDocument, []).items()
    ]


def read_promotions(stored: StoredRun) -> list[Promotion]:
    return [
        Promotion(
            promotion_id,
            it.reference,
            it.steps,
            it.name,
            it.replaces,
            it.week,
            it.standing,
            it.text,
            it.author,
            as_datetime(it.written),
        )
        for promotion_id, it in read_documents(stored, PROMOTION, PromotionDocument, []).items()
    ]


def read_criteria(stored: StoredRun) -> list[SavedCriteria]:
    """Raises EvalcoreError if the latest cannot be read, as older ones would then decide unnoticed."""
    problems: list[str] = []
    found = read_documents(stored, CRITERIA, CriteriaDocument, problems)
    if problems and max(from_tags(stored.tags)[CRITERIA]) not in found:
        raise EvalcoreError(f"The criteria cannot be read, so set them again. {problems[-1]}")
    return [
        SavedCriteria(criteria_id, _criteria(it), it.author, as_datetime(it.written))
        for criteria_id, it in list(found.items())[-1:]
    ]


def _criteria(document: CriteriaDocument) -> Criteria:
    guardrails = {name: Amount.parse(text) if text else None for name, text in document.guardrails.items()}
    return Criteria(improve=tuple(document.improve), guardrails=guardrails, directions=document.directions)


def read_tables(stored: StoredRun) -> dict[str, TableDocument]:
    """Every version of every table, by its id."""
    return read_documents(stored, TABLE, TableDocument, [])


def read_frozen(stored: StoredRun, address: Address) -> list[FrozenReview]:
    artifacts = Artifacts(address, stored.run_id, stored.artifact_uri)
    return [
        FrozenReview(review_id, it.title, it.author, as_datetime(it.written), it.week, it.file, artifacts)
        for review_id, it in read_documents(stored, FROZEN, FrozenDocument, []).items()
    ]


def review_problems(stored: StoredRun) -> list[str]:
    problems: list[str] = []
    read_documents(stored, NOTE, NoteDocument, problems)
    read_documents(stored, FROZEN, FrozenDocument, problems)
    read_documents(stored, CRITERIA, CriteriaDocument, problems)
    read_documents(stored, PROMOTION, PromotionDocument, problems)
    read_documents(stored, TABLE, TableDocument, problems)
    return problems


class _Pin(msgspec.Struct):
    run_id: str = msgspec.field(name="runUuid")
    step: int | None = None


@contextmanager
def _in_experiment(name: str, tracking_uri: StoreLike) -> Iterator[tuple[Writer, str]]:
    address = Address.of(tracking_uri)
    with connected(address) as client:
        experiment = client.get_experiment_by_name(name)
        if experiment is None or experiment.lifecycle_stage != "active":
            raise EvalcoreError(f"There is no experiment named {name!r} in {address}.")
        yield Writer(client, address), experiment.experiment_id


def _add_document(experiment: str, kind: str, document: Document, tracking_uri: StoreLike) -> str:
    with _in_experiment(experiment, tracking_uri) as (writer, experiment_id):
        return writer.add_document(_reviews_run(writer, experiment_id), kind, document)


def _reviews_run(writer: Writer, experiment_id: str) -> StoredRun:
    """Two first writers may each make one, which does no harm, as all are read."""
    for run in writer.client.search_runs([experiment_id], f"tags.`{REVIEWS_TAG}` = 'true'", max_results=1):
        return StoredRun.of(run)
    tags = {REVIEWS_TAG: "true", "mlflow.note.content": _DESCRIPTION}
    run = writer.client.create_run(experiment_id, tags=tags, run_name="evalcore reviews")
    writer.client.set_terminated(run.info.run_id)
    return StoredRun.of(run)
