"""`evalcore.toml`, which says how to read runs that were logged without evalcore."""

import fnmatch
import os
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Literal

import msgspec

from evalcore.errors import EvalcoreError
from evalcore.inputs.settings import declared_setting
from evalcore.inputs.texts import read_text_file
from evalcore.protocol import FIELDS, PROTOCOL_FIELDS
from evalcore.result import Direction
from evalcore.tracking.declarations import check_field


class MetricConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a metric's name does not tell. Whatever is left out keeps what the name implies."""

    name: str | None = None
    label: str | None = None
    dataset: str | None = None
    direction: str | None = None
    protocol: tuple[str, ...] | None = None
    out_of: Literal[1, 100] | None = None

    def __post_init__(self) -> None:
        self.known_direction()

    def known_direction(self) -> Direction | None:
        try:
            return None if self.direction is None else Direction(self.direction.strip().lower())
        except ValueError:
            raise ValueError(f"a direction is lower, higher or none, but got {self.direction!r}") from None


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of the file.

    Attributes:
        fields: For each field, the params or tags that record it.
        declare: For each field, the value to take where a run records none.
        metrics: By their names in MLflow.
        ignore: Patterns for metrics to leave out, such as `debug/*`.
        training_logs, evals: Patterns for metrics that are one or the other, whatever their names imply.
        ignore_params: Patterns for params that say nothing of the model.
    """

    fields: dict[str, str | list[str]] = {}
    declare: dict[str, str | int] = {}
    metrics: dict[str, MetricConfig] = {}
    ignore: tuple[str, ...] = ()
    training_logs: tuple[str, ...] = ()
    evals: tuple[str, ...] = ()
    ignore_params: tuple[str, ...] = ()


def matching(names: Collection[str], patterns: tuple[str, ...]) -> frozenset[str]:
    """The names that fit any of these shell patterns."""
    return frozenset(name for pattern in patterns for name in names if fnmatch.fnmatchcase(name, pattern))


def read_config(path: str | os.PathLike[str] | None = None) -> Config:
    """Read `path`, or else the file that EVALCORE_CONFIG names, or else ./evalcore.toml if there is one."""
    named = path or os.environ.get("EVALCORE_CONFIG")
    file = Path(named or "evalcore.toml")
    if not named and not file.exists():
        return Config()
    try:
        config = msgspec.convert(tomllib.loads(read_text_file(file)), Config)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError, RecursionError) as error:
        raise EvalcoreError(f"{file} is not a valid config file: {error}") from None
    # A field of the user's own is named twice, so that a slip in either place is still caught.
    own = {field for metric in config.metrics.values() for field in metric.protocol or ()}
    own = (own & {*config.fields, *config.declare}).difference(FIELDS)
    for field in (*config.fields, *config.declare):
        check_field(field, (*FIELDS, *own), where=f"{file}: ")
    for field, value in config.declare.items():
        declared_setting(field, value)
    for metric in config.metrics.values():
        for field in metric.protocol or ():
            check_field(field, (*PROTOCOL_FIELDS, *own), where=f"{file}: ")
    return config
