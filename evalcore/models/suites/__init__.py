"""Evals that can be run on any model: from a suite's file, or as a baseline's results record them."""
