import random

import pytest

from evalcore.errors import EvalcoreError
from evalcore.inputs.archives import open_archive
from evalcore.inputs.files import InputFile

from support.result_files import zstd_zip

DATA = random.Random(0).randbytes(300_000)


def member_of(path, content):
    path.write_bytes(content)
    with open_archive(InputFile.at(path)) as archive:
        return archive.read("b")


@pytest.mark.parametrize("frame", [1000, 200_000, len(DATA)])
def test_a_zstd_member_is_read_through_all_its_frames(tmp_path, frame):
    assert member_of(tmp_path / "zip", zstd_zip({"a": b"first", "b": DATA}, frame=frame)) == DATA


def test_a_changed_zstd_member_is_refused(tmp_path):
    changed = zstd_zip({"b": DATA}).replace(DATA[500:508], bytes(8))
    with pytest.raises(EvalcoreError, match="bad checksum for 'b'"):
        member_of(tmp_path / "zip", changed)
