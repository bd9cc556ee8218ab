"""Results to MLflow and back. The stored format, which docs/storage.md specifies, lives here alone."""

from evalcore.tracking.logging import log, log_results, log_run

__all__ = ["log", "log_results", "log_run"]
