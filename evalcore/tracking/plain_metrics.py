"""Metrics that were logged without evalcore, with whatever protocol their run's params and tags record."""

import fnmatch
import functools
import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from evalcore._util.redaction import redact_values
from evalcore.importers.names import field_named, metric_named, settings_from
from evalcore.protocol import CONDITION_FIELDS, Setting, stated_n
from evalcore.result import UNNAMED_DATASET, Metric, ResultKey
from evalcore.stats.intervals import normal_estimate
from evalcore.tracking.config import Config, MetricConfig
from evalcore.tracking.declarations import declared_setting
from evalcore.tracking.format.documents import ORIGIN_TAG, StoredResult
from evalcore.tracking.format.records import Series, StoredMeasurement
from evalcore.tracking.format.stored_run import StoredRun

_ERROR_OF = re.compile(r"(.+?)[_/.](?:stderr|std_err|se|sem)")
_SECTION = re.compile(r"^(?:(?:eval|evaluation|config|cfg|args|data|generation)[./])+", re.IGNORECASE)
_NOT_RECORDED = ("", "none", "null", "nan", "n/a", "unknown")
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")

_Pairs = tuple[tuple[str, str], ...]
_Inputs = tuple[tuple[str, str, str], ...]


class _Column(NamedTuple):
    """How to read one metric, in every run that has the same metrics and settings."""

    key: str
    error_key: str | None
    series: Series
    n: int | None


class PlainReader:
    """Reads plain metrics under one config. It caches names and settings, as runs repeat them."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._mapped = {
            name: field
            for field, names in config.fields.items()
            for name in ([names] if isinstance(names, str) else names)
        }
        cached = functools.lru_cache(maxsize=4096)
        self._field_of = cached(self._find_field)
        self._setting = cached(self._make_setting)
        self._definition = cached(self._make_definition)
        self._columns = cached(self._make_columns)

    def model(self, run: StoredRun) -> str | None:
        setting = self._setting("model", self._recorded(run).get("model", ()))
        return None if setting is None else setting.label

    def measurements(self, run: StoredRun) -> list[StoredMeasurement]:
        recorded = self._recorded(run)
        conditions = self._settings(recorded, CONDITION_FIELDS)
        protocol = tuple(item for item in recorded.items() if item[0] not in conditions)
        seed_text = run.params.get("seed") or run.params.get("random_seed") or run.tags.get("seed", "")
        seed = int(seed_text) if _WHOLE_NUMBER.fullmatch(seed_text) else None
        found = []
        for key, error_key, series, n in self._columns(tuple(sorted(run.metrics)), protocol, run.inputs):
            value, step = run.metrics[key]
            entry = StoredResult(series=0, value=value, step=step or None, seed=seed, n=n)
            # The last error may belong to another step than the last value.
            if error_key and run.metrics[error_key][1] == step and 0 <= run.metrics[error_key][0] < math.inf:
                estimate = normal_estimate(value, run.metrics[error_key][0], "normal, from the logged error")
                _, entry.stderr, entry.low, entry.high, entry.method = estimate
            found.append(StoredMeasurement(series, conditions, entry))
        return found

    def _recorded(self, run: StoredRun) -> dict[str, _Pairs]:
        """The params and tags that record each field. Tags can be corrected, so they win over params."""
        # The params of a run that evalcore made describe its own results, and not what was added later.
        params = {"model": run.params.get("model", "")} if ORIGIN_TAG in run.tags else run.params
        found: dict[str, list[tuple[str, str]]] = {}
        for name, text in sorted((params | run.tags).items()):
            if (field := self._field_of(name)) and text.strip().lower() not in _NOT_RECORDED:
                found.setdefault(field, []).append((name, text))
        return {field: tuple(pairs) for field, pairs in found.items()}

    def _settings(self, recorded: Mapping[str, _Pairs], fields: tuple[str, ...]) -> dict[str, Setting]:
        return {field: known for field in fields if (known := self._setting(field, recorded.get(field, ())))}

    def _find_field(self, name: str) -> str | None:
        """A field that the config maps is read from those names alone."""
        if name in self._mapped:
            return self._mapped[name]
        field = field_named(_SECTION.sub("", name))
        return None if field in self._config.fields else field

    def _make_setting(self, field: str, pairs: _Pairs) -> Setting | None:
        if not pairs:
            value = self._config.declare.get(field)
            return None if value is None else declared_setting(field, value)
        safe = redact_values(dict(pairs))
        values = {_SECTION.sub("", name): text for name, text in safe.items()}
        if all(field_named(name) == field for name in values):
            return settings_from(values)[field]
        return settings_from({field: safe[pairs[0][0]]})[field] if len(pairs) == 1 else Setting.of(safe)

    def _make_definition(self, key: str) -> Metric:
        configured = self._config.metrics.get(key, MetricConfig())
        metric = metric_named(configured.name or key, configured.known_direction())
        protocol = metric.protocol if configured.protocol is None else configured.protocol
        return replace(metric, label=configured.label or metric.label, protocol=protocol)

    def _make_columns(
        self, keys: tuple[str, ...], recorded: tuple[tuple[str, _Pairs], ...], inputs: _Inputs
    ) -> list[_Column]:
        errors = {found[1]: key for key in keys if (found := _ERROR_OF.fullmatch(key)) and found[1] in keys}
        series = {
            key: self._series(key, dict(recorded), inputs)
            for key in keys
            if key not in errors.values()
            and not any(fnmatch.fnmatchcase(key, pattern) for pattern in self._config.ignore)
        }
        uses = Counter(each.key for each in series.values())
        columns = []
        for key, each in series.items():
            if uses[each.key] > 1 and key != each.key.metric:  # such as BLEU beside bleu
                each = replace(each, key=each.key._replace(variant=key))
            columns.append(_Column(key, errors.get(key), each, stated_n(each.protocol)))
        return columns

    def _series(self, key: str, recorded: Mapping[str, _Pairs], inputs: _Inputs) -> Series:
        definition = self._definition(key)
        protocol = self._settings(recorded, definition.protocol_fields)
        tested_on = {(name, digest) for name, digest, context in inputs if "train" not in context.lower()}
        if len(tested_on) == 1 and "dataset" not in recorded:
            ((name, digest),) = tested_on
            protocol["dataset"] = Setting.of({"mlflow_digest": digest}, label=name)
        if dataset := self._config.metrics.get(key, MetricConfig()).dataset:
            protocol["dataset"] = declared_setting("dataset", dataset)
        return Series(
            ResultKey(str(protocol.get("dataset", UNNAMED_DATASET)), definition.name, ""),
            definition,
            protocol,
        )
