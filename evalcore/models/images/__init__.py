"""Turning images into features. Only the extractors that are neural networks need torch."""
