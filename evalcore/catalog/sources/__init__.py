"""Read-only views of each kind of MLflow store."""

from evalcore.catalog.sources.base import Source
from evalcore.catalog.sources.database import PostgresSource, SqliteSource
from evalcore.catalog.sources.folder import FolderSource
from evalcore.catalog.sources.server import ServerSource
from evalcore.tracking.backend.address import Address, Backend

_SOURCES: dict[Backend, type[Source]] = {
    Backend.SQLITE: SqliteSource,
    Backend.POSTGRES: PostgresSource,
    Backend.SERVER: ServerSource,
    Backend.FOLDER: FolderSource,
}


def source_for(address: Address) -> Source:
    return _SOURCES[address.backend](address)
