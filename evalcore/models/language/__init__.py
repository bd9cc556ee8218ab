"""Scoring text with a causal language model."""
