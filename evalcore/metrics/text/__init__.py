"""Metrics of generated text: checks, diversity, RAG, judges and overlap with training data."""

from evalcore.metrics.text import checks

__all__ = ["checks"]
