"""Stored runs, held compactly until one is asked for."""

from __future__ import annotations

from collections.abc import Iterable

import msgspec
import pyarrow as pa

from evalcore.tracking.documents import PREFIX
from evalcore.tracking.schema import SERIES
from evalcore.tracking.stored_run import StoredRun

_SHARED_PREFIX = f"{PREFIX}{SERIES}."
_codec = pa.Codec("snappy")
_encoder = msgspec.msgpack.Encoder(order="deterministic")
_decoder = msgspec.msgpack.Decoder(tuple[StoredRun, dict[str, int]])


class Packer:
    """Equal runs pack to equal bytes. The long tags that runs repeat from each other are kept once."""

    def __init__(self, shared: Iterable[str] = ()) -> None:
        self.shared = list(shared)
        self._numbers = {text: number for number, text in enumerate(self.shared)}

    def pack(self, run: StoredRun) -> bytes:
        own, shared = {}, {}
        for key, text in run.tags.items():
            if not key.startswith(_SHARED_PREFIX):
                own[key] = text
                continue
            number = shared[key] = self._numbers.setdefault(text, len(self.shared))
            if number == len(self.shared):
                self.shared.append(text)
        plain = _encoder.encode((msgspec.structs.replace(run, tags=own), shared))
        return len(plain).to_bytes(4) + bytes(_codec.compress(plain))

    def unpack(self, packed: bytes) -> StoredRun:
        run, shared = _decoder.decode(_codec.decompress(packed[4:], int.from_bytes(packed[:4])))
        run.tags |= {key: self.shared[number] for key, number in shared.items()}
        return run
