"""Metrics for image generators, computed from the features of whole sets of images."""

#: The metrics' functions, in the order that they are measured. They are named here, apart from the suite,
#: so that `--help` loads no NumPy.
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
