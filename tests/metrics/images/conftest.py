import pytest

from evalcore.metrics.images import features


@pytest.fixture
def small_blocks(monkeypatch):
    """Let small sets span several blocks, as large sets do."""
    monkeypatch.setattr(features, "BLOCK_ROWS", 23)
