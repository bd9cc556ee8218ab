"""Perplexity and bits per byte, and the Predictions that they and the classification metrics start from."""
