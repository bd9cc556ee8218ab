"""Metrics over training, for many runs together."""
