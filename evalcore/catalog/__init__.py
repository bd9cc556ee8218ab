"""MLflow stores, read into DuckDB. The catalog is a cache: MLflow holds the only truth."""

from evalcore.catalog.catalog import Catalog, Status
from evalcore.catalog.declaring import declare
from evalcore.catalog.filters import RunFilters

__all__ = ["Catalog", "RunFilters", "Status", "declare"]
