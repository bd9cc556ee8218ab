import io
import pickle

import numpy as np
import pytest

from evalcore.errors import EvalcoreError
from evalcore.inputs.arrays import is_array_file, read_arrays

VALUES = np.arange(6, dtype=">f4").reshape(2, 3).T


class Trap:
    """Leaves a file behind if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_npy_and_npz(tmp_path):
    np.save(tmp_path / "a.npy", VALUES)
    np.savez_compressed(tmp_path / "b.npz", probs=VALUES, labels=np.array(["cat", "dog"]))
    np.testing.assert_array_equal(read_arrays(tmp_path / "a.npy")["arr_0"], VALUES)
    arrays = read_arrays(tmp_path / "b.npz")
    np.testing.assert_array_equal(arrays["probs"], VALUES)
    assert arrays["labels"].tolist() == ["cat", "dog"]
    (tmp_path / "c.npy").write_text("a,b\n")
    assert [is_array_file(tmp_path / name) for name in ("a.npy", "b.npz", "c.npy")] == [True, True, False]


@pytest.mark.parametrize("save", [np.save, np.savez, lambda file, value: pickle.dump(value, file)])
def test_nothing_is_unpickled(tmp_path, save):
    with (tmp_path / "trap").open("wb") as file:
        save(file, np.array([Trap(tmp_path / "sprung")]))
    with pytest.raises(EvalcoreError, match=r"pickle.*never"):
        read_arrays(tmp_path / "trap")
    assert not (tmp_path / "sprung").exists()


def test_a_header_that_promises_terabytes_allocates_nothing(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    (tmp_path / "a.npy").write_bytes(header.getvalue())
    with pytest.raises(EvalcoreError, match="cut short"):
        read_arrays(tmp_path / "a.npy")
