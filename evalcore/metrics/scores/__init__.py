"""Scores that users compute themselves: means, win rates, corpus scores and averages of suites."""
