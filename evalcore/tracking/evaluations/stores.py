"""A run's traces and its datasets' schemas, from each kind of store.

MLflow's client would migrate a database and write to a folder, so only a server is asked through it.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from evalcore.tracking.backend.address import Address, Backend
from evalcore.tracking.backend.client import connected, using_mlflow
from evalcore.tracking.backend.databases import check_tables, open_database, query
from evalcore.tracking.format.stored_run import StoredRun

_SOURCE_RUN, _SESSION = "mlflow.sourceRun", "mlflow.trace.session"
_SOURCE_RUN_OF_ASSESSMENT = "mlflow.assessment.sourceRunId"
# A trace's metadata repeats its root span's inputs and outputs, cut to 250 characters.
_SHORTENED = {"mlflow.spanInputs": "mlflow.traceInputs", "mlflow.spanOutputs": "mlflow.traceOutputs"}
_PAGE = 500
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

_LINKED = """(SELECT source_id FROM entity_associations
              WHERE destination_type = 'run' AND destination_id = {0} AND source_type = 'trace')"""
_TRACES = f"SELECT request_id, status FROM trace_info WHERE request_id IN {_LINKED}"
_METADATA = f"""SELECT request_id, key, value FROM trace_request_metadata
                WHERE request_id IN {_LINKED} AND key IN {(_SESSION, *_SHORTENED.values())}"""
_ROOT_SPANS = f"SELECT trace_id, content FROM spans WHERE trace_id IN {_LINKED} AND parent_span_id IS NULL"
_ASSESSMENTS = f"""
    SELECT trace_id, name, assessment_type, value, error, source_id, rationale, overrides, created_timestamp,
           run_id, assessment_metadata
    FROM assessments WHERE trace_id IN {_LINKED} AND assessment_type IN ('feedback', 'expectation')"""
_SCHEMAS = """SELECT d.dataset_schema FROM inputs i JOIN datasets d ON d.dataset_uuid = i.source_id
              WHERE i.destination_type = 'RUN' AND i.source_type = 'DATASET' AND i.destination_id = {0}"""


class Assessment(NamedTuple):
    """A scorer's feedback, or an expected answer.

    Attributes:
        is_correction: Whether it was given later, in place of another.
        created: Milliseconds since 1970.
        run_id: The evaluation that logged it, as several may score one trace.
    """

    name: str
    is_feedback: bool
    value: Any
    error: str | None
    source: str
    rationale: str | None
    is_correction: bool
    created: int
    run_id: str | None
    metadata: Mapping[str, str]


class Trace(NamedTuple):
    """One call of the model. `inputs` is None where the store does not hold them whole."""

    inputs: Any
    outputs: Any
    failed: bool
    session: str | None
    assessments: list[Assessment]


def read_traces(address: Address, run: StoredRun) -> list[Trace]:
    """The traces that are linked to a run."""
    readers = {Backend.SERVER: _from_server, Backend.FOLDER: _from_folder}
    with using_mlflow(address):
        return list(readers.get(address.backend, _from_database)(address, run))


def read_schemas(address: Address, run: StoredRun) -> list[dict[str, Any]]:
    """The schema of each of a run's datasets that has one."""
    with using_mlflow(address):
        if address.backend is Backend.SERVER:
            with connected(address) as client:
                texts = [used.dataset.schema for used in client.get_run(run.run_id).inputs.dataset_inputs]
        elif address.backend is Backend.FOLDER:
            experiment = _experiment_folder(address, run)
            ids = (
                str(_yaml(each)["source_id"]) for each in experiment.glob(f"{run.run_id}/inputs/*/meta.yaml")
            )
            files = (experiment / "datasets" / each / "meta.yaml" for each in ids if each.isalnum())
            texts = [_yaml(file).get("schema") for file in files if file.is_file()]
        else:
            with closing(open_database(address)) as connection:
                texts = [text for (text,) in _select(connection, _SCHEMAS, address, run)]
    return [schema for schema in map(_json, texts) if isinstance(schema, dict)]


def _from_database(address: Address, run: StoredRun) -> Iterator[Trace]:
    with closing(open_database(address)) as connection:
        tables = check_tables(connection, address)
        if not {"assessments", "entity_associations"} <= tables:
            return
        states, pairs, rows = (
            _select(connection, each, address, run) for each in (_TRACES, _METADATA, _ASSESSMENTS)
        )
        spans = dict(_select(connection, _ROOT_SPANS, address, run)) if "spans" in tables else {}
    metadata: dict[str, dict[str, str]] = defaultdict(dict)
    for trace_id, key, value in pairs:
        metadata[trace_id][key] = value
    assessments = defaultdict(list)
    for trace_id, name, kind, value, error, source, rationale, overrides, created, run_id, noted in rows:
        noted = _json(noted) or {}
        assessments[trace_id].append(
            Assessment(
                name=name,
                is_feedback=kind == "feedback",
                value=_json(value),
                error=_message(_json(error)),
                source=source or "",
                rationale=rationale,
                is_correction=bool(overrides),
                created=created,
                run_id=noted.get(_SOURCE_RUN_OF_ASSESSMENT, run_id),
                metadata=noted,
            )
        )
    for trace_id, state in states:
        span = _json(spans.get(trace_id))
        yield _trace(state, metadata[trace_id], [span] if span else [], assessments[trace_id])


def _select(connection: Any, statement: str, address: Address, run: StoredRun) -> list[Any]:
    return query(connection, statement.format("?" if address.path else "%s"), [run.run_id])


def _from_server(address: Address, run: StoredRun) -> Iterator[Trace]:
    def search(*, include_spans: bool) -> Iterator[Any]:
        request = {"locations": [run.experiment_id], "run_id": run.run_id, "max_results": _PAGE}
        page = client.search_traces(**request, include_spans=include_spans)
        yield from page
        while page.token:
            yield from (
                page := client.search_traces(**request, include_spans=include_spans, page_token=page.token)
            )

    with connected(address) as client:
        found = {trace.info.trace_id: trace for trace in search(include_spans=False)}
        shortened = (
            each.info.trace_metadata.get(key, "") for each in found.values() for key in _SHORTENED.values()
        )
        # MLflow would fetch spans from whichever host a trace names, with the user's credentials.
        if any(text.endswith("...") for text in shortened) and all(
            _is_on_server(each.info.tags) for each in found.values()
        ):
            found |= {trace.info.trace_id: trace for trace in search(include_spans=True)}
    for trace in found.values():
        spans = [span.to_dict() for span in trace.data.spans if span.parent_id is None]
        assessments = (each.to_dictionary() for each in trace.info.assessments)
        yield _trace(trace.info.state, trace.info.trace_metadata, spans, _assessments(list(assessments)))


def _is_on_server(tags: Mapping[str, str]) -> bool:
    location = tags.get("mlflow.artifactLocation", "")
    is_proxied = location.startswith("mlflow-artifacts:/") and not location.startswith("mlflow-artifacts://")
    return is_proxied or tags.get("mlflow.trace.spansLocation") in ("TRACKING_STORE", "ARCHIVE_REPO")


def _from_folder(address: Address, run: StoredRun) -> Iterator[Trace]:
    traces = _experiment_folder(address, run) / "traces"
    markers = traces.glob(f"*/request_metadata/{_SOURCE_RUN}")
    # A run that scores another's traces gets copies, which still name the other run.
    folders = {path.parents[1] for path in markers if _text(path) == run.run_id} or {
        path.parents[1] for path in traces.glob("*/assessments/*.yaml") if run.run_id in _text(path)
    }
    for folder in folders:
        metadata = {key: _text(folder / "request_metadata" / key) for key in (_SESSION, *_SHORTENED.values())}
        spans = (_json(_text(folder / "artifacts" / "traces.json")) or {}).get("spans", [])
        assessments = _assessments(list(map(_yaml, folder.glob("assessments/*.yaml"))))
        yield _trace(_yaml(folder / "trace_info.yaml").get("state"), metadata, spans, assessments)


def _experiment_folder(address: Address, run: StoredRun) -> Path:
    return Path(address.path or "") / run.experiment_id


def _assessments(documents: list[dict[str, Any]]) -> list[Assessment]:
    """From the JSON of MLflow's protocol, which a folder keeps as YAML."""
    found = []
    for each in documents:
        if (given := each.get("feedback", each.get("expectation"))) is not None:
            serialized, metadata = given.get("serialized_value"), each.get("metadata") or {}
            found.append(
                Assessment(
                    name=each["assessment_name"],
                    is_feedback="feedback" in each,
                    value=_json(serialized["value"]) if serialized else given.get("value"),
                    error=_message(given.get("error")),
                    source=each.get("source", {}).get("source_id", ""),
                    rationale=each.get("rationale"),
                    is_correction=bool(each.get("overrides")),
                    created=round(datetime.fromisoformat(each["create_time"]).timestamp() * 1000),
                    run_id=metadata.get(_SOURCE_RUN_OF_ASSESSMENT),
                    metadata=metadata,
                )
            )
    return found


def _trace(
    state: object, metadata: Mapping[str, str], spans: list[Any], assessments: list[Assessment]
) -> Trace:
    root: dict[str, str] = next((span["attributes"] for span in spans if not span.get("parent_span_id")), {})
    inputs, outputs = (root.get(whole, metadata.get(short)) for whole, short in _SHORTENED.items())
    shown = _json(outputs)
    shown = outputs if shown is None and outputs not in ("", "null") else shown
    return Trace(_json(inputs), shown, state == "ERROR", metadata.get(_SESSION) or None, assessments)


def _message(error: Any) -> str | None:
    return str(error.get("error_message") or error.get("error_code")) if error else None


def _json(text: str | None) -> Any:
    """None for what is absent, or was cut short."""
    try:
        return json.loads(text or "")
    except ValueError:
        return None


def _text(path: Path) -> str:
    """Links are not followed."""
    return path.read_text(encoding="utf-8") if path.is_file() and not path.is_symlink() else ""


def _yaml(path: Path) -> Any:
    return yaml.load(_text(path), _LOADER) or {}
