"""MLflow stores, read into DuckDB. The catalog is a cache: MLflow holds the only truth."""

from evalcore.catalog.catalog import Catalog, FullCatalog
from evalcore.catalog.declaring import declare
from evalcore.catalog.filters import RunFilters

__all__ = ["Catalog", "FullCatalog", "RunFilters", "declare"]
