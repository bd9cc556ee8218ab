"""The kinds of NumPy array that evalcore passes around, and the way in for a user's tensors."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
#: A NumPy array or a torch tensor, in code that is written once for both.
Array: TypeAlias = Any


def as_numpy(given: Any) -> NDArray[Any]:
    """A list, an array or a torch tensor on any device, as an array. It may share the memory of `given`."""
    if hasattr(given, "detach"):
        given = given.detach().cpu()
        if given.is_floating_point() and given.element_size() < 4:  # NumPy has no bfloat16
            given = given.float()
    return np.asarray(given)


def copy_to_numpy(given: Any) -> NDArray[Any]:
    """`as_numpy`, but always one fresh copy in C order."""
    if not is_tensor(given):
        return np.array(as_numpy(given), order="C")
    # NumPy asks for huge pages, so its memory fills faster than that of `given.cpu()`.
    array = np.empty(given.shape, as_numpy(given.new_empty(0)).dtype)
    namespace(given).from_numpy(array).copy_(given.detach())
    return array


def is_tensor(given: object) -> bool:
    """Whether this is a torch tensor. It does not import torch."""
    return isinstance(given, getattr(sys.modules.get("torch"), "Tensor", ()))


def namespace(array: Array) -> Any:
    """The module whose functions work on this array: torch or NumPy."""
    return sys.modules["torch"] if is_tensor(array) else np


def to_device_of(other: Array, array: Array) -> Array:
    """`array` in the library and on the device of `other`. It may share the memory of `array`."""
    if not is_tensor(other):
        return array
    if not is_tensor(array):  # torch warns of memory that it may not write to
        array = namespace(other).from_numpy(np.require(array, requirements="W"))
    return array.to(other.device, non_blocking=other.is_cuda)


def astype(array: Array, dtype: str) -> Array:
    """Converted, or itself if it has that type already."""
    return array.to(getattr(namespace(array), dtype)) if is_tensor(array) else array.astype(dtype, copy=False)
