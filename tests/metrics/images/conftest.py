import pytest

from evalcore.metrics.images import blocks


@pytest.fixture
def small_blocks(monkeypatch):
    """Let small sets span several blocks, as large sets do."""
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 23)
    monkeypatch.setattr(blocks, "GPU_BLOCK_ROWS", 23)
