"""Whether predictions are right, and whether their confidence is earned. A token is a class too."""
