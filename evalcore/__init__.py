"""Evaluation metrics that carry their protocol."""

__version__ = "0.1.0"
