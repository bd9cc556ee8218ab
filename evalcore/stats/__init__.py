"""Estimators, intervals, tests and corrections. They take numbers, and know no metric."""
