"""Metrics for image generators, computed from the features of whole sets of images."""
