"""A comparison table, worked out so that a format only has to draw it."""
