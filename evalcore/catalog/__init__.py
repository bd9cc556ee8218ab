"""MLflow stores, read into DuckDB. The catalog is a cache: MLflow holds the only truth."""

from evalcore.catalog.catalog import Catalog, Status
from evalcore.catalog.declaring import declare
from evalcore.catalog.filters import RunFilters
from evalcore.tracking.errors import StoreNotFoundError, StoreUnavailableError

__all__ = ["Catalog", "RunFilters", "Status", "StoreNotFoundError", "StoreUnavailableError", "declare"]
