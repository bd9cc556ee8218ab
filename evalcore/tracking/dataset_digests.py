"""What the digest of one of MLflow's datasets proves, going by `mlflow/data/digest_utils.py`.

A table's digest hashes the first 10,000 rows of its number columns and of its text columns without gaps. An
array's hashes its first 10,000 elements. Both change with the order of the rows. Spark's hashes a query plan,
and a MetaDataset's an address. So unequal digests prove nothing, and equal ones only what they cover.
"""

import functools
import json
import re

from evalcore.protocol import Setting
from evalcore.tracking.format.stored_run import DatasetInput

MAX_HASHED = 10_000

_TRUNCATED_HASH = re.compile("[0-9a-f]{8}")
_POLARS_HASH = re.compile("[0-9]{15,20}")  # of every row and column, but not stable between versions
_NUMBERS = ("integer", "long", "float", "double")


@functools.lru_cache(maxsize=256)
def is_covered(digest: str, schema: str | None, profile: str | None) -> bool:
    """Whether a dataset's recorded schema and profile show that its digest is of all its data."""
    try:
        size = json.loads(profile or "")
        if _POLARS_HASH.fullmatch(digest):
            return "num_rows" in size
        if "features_size" in size:
            arrays = (size["features_size"], size.get("targets_size", 0))
            counts = (n for each in arrays for n in (each.values() if isinstance(each, dict) else [each]))
            return all(count <= MAX_HASHED for count in counts)
        return size["num_rows"] <= MAX_HASHED and all(
            column["type"] in _NUMBERS or (column["type"] == "string" and column.get("required", False))
            for column in json.loads(schema or "")["mlflow_colspec"]
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):  # Both are free text.
        return False


def dataset_setting(used: DatasetInput) -> Setting:
    """The `dataset` setting. A digest that MLflow did not make is the user's own name for a version."""
    named = Setting.of({"mlflow_digest": used.digest}, label=used.name)
    if used.digest and not (_TRUNCATED_HASH.fullmatch(used.digest) or _POLARS_HASH.fullmatch(used.digest)):
        return named
    return Setting(used.name, named.fingerprints if used.covered else (), {**named.details, "unknown": True})
