"""The rule that says which results may be compared, and the statistics of those that may. Pure."""
