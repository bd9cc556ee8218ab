"""The weekly review, in words."""
