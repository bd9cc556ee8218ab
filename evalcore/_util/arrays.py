"""The kinds of NumPy array that evalcore passes around, and the way in for a user's tensors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]


def as_numpy(given: Any) -> NDArray[Any]:
    """A list, an array or a torch tensor on any device, as an array. It may share the memory of `given`."""
    if hasattr(given, "detach"):
        given = given.detach().cpu()
        if given.is_floating_point() and given.element_size() < 4:  # NumPy has no bfloat16
            given = given.float()
    return np.asarray(given)
