"""What may be chosen from the suite, apart from it so that `--help` loads no NumPy."""

#: The metrics' functions, in the order that they are measured.
IMAGE_METRICS = (
    "fid",
    "kid",
    "prdc",
    "vendi",
    "duplicate_share",
    "memorisation_rate",
    "category_coverage",
    "condition_match_rate",
)
