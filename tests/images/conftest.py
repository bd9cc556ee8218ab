import pytest

from evalcore.metrics.images import rows


@pytest.fixture
def small_blocks(monkeypatch):
    """Let small sets span several blocks, as large sets do."""
    monkeypatch.setattr(rows, "BLOCK_ROWS", 23)
