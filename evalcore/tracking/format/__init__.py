"""The stored format, which docs/storage.md specifies."""
