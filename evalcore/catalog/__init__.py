"""MLflow stores, read into DuckDB. The catalog is a cache: MLflow holds the only truth."""

from evalcore.catalog.catalog import Catalog, FullCatalog
from evalcore.catalog.columns import metric_column
from evalcore.catalog.curves import Curve
from evalcore.catalog.declaring import declare
from evalcore.catalog.filters import RunFilters
from evalcore.catalog.run_table import ParamSummary, RunGroup, RunRow, RunTable

__all__ = [
    "Catalog",
    "Curve",
    "FullCatalog",
    "ParamSummary",
    "RunFilters",
    "RunGroup",
    "RunRow",
    "RunTable",
    "declare",
    "metric_column",
]
