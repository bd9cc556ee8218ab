"""Metrics of generated text: checks, diversity, RAG, judges and overlap with training data."""
