"""Measurements of speed, memory and statistical coverage. Each module runs with `python -m`."""
