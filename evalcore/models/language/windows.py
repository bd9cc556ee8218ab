"""Cutting a token sequence into the windows that a model sees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evalcore.errors import EvalcoreError, require_count

CONVENTIONS = ("lm-eval", "transformers")
# Windows are run together if that pads them by at most this share, or by about what one more pass would cost.
MAX_PADDING = 0.1
PASS_OVERHEAD_TOKENS = 24


class Window(NamedTuple):
    """The model reads tokens start:stop − 1 of a document, and tokens first:stop are scored."""

    document: int
    start: int
    first: int
    stop: int

    @property
    def length(self) -> int:
        """How many tokens the model reads."""
        return self.stop - 1 - self.start

    @property
    def key(self) -> str:
        return " ".join(map(str, self))


@dataclass(frozen=True, slots=True)
class Windowing:
    """How documents that are longer than the window are cut.

    Attributes:
        convention: With "lm-eval" every token is scored once, and the last window reaches back to be full.
            With "transformers", as in its perplexity guide, windows start every `stride` tokens, and
            none scores its own first token.
    """

    window: int
    stride: int
    convention: str

    def __post_init__(self) -> None:
        if self.convention not in CONVENTIONS:
            raise EvalcoreError(f"convention is {' or '.join(CONVENTIONS)}, but got {self.convention!r}.")
        if require_count(self.window, name="window") < require_count(self.stride, name="stride"):
            raise EvalcoreError(
                f"A stride of {self.stride:,} would skip tokens, as the window is {self.window:,}."
            )

    def cut(self, document: int, length: int, first: int) -> Iterator[Window]:
        """The windows that score a sequence of `length` tokens from index `first`, which is at least 1."""
        if self.convention == "lm-eval":
            while first < length:
                stop = min(max(first + self.stride, self.window + 1), length)
                yield Window(document, max(stop - 1 - self.window, 0), first, stop)
                first = stop
            return
        for start in range(0, length, self.stride):
            first, stop = max(first, start + 1), min(start + self.window, length)
            if first < stop:
                yield Window(document, start, first, stop)
                first = stop


def batches_by_length(
    windows: Sequence[Window], *, tokens: int, size: int | None, sources: Sequence[int] = ()
) -> list[list[Window]]:
    """Batches of `size` windows, or else of up to `tokens` tokens.

    The longest come first, so that a batch too large for the device fails at once.

    Args:
        sources: How many tokens an encoder reads for each document.
    """

    def read(window: Window) -> int:
        return window.length + (sources[window.document] if sources else 0)

    batches: list[list[Window]] = []
    room = 0
    for window in sorted(windows, key=read, reverse=True):
        cost = 1 if size else read(window)
        if cost > room:
            batches.append([])
            room = size or tokens
        batches[-1].append(window)
        room -= cost
    return [sorted(batch, key=lambda window: -window.length) for batch in batches]


def group_by_length(batch: Sequence[Window]) -> list[list[Window]]:
    """A batch, which starts with its longest window, in parts that each need little padding."""
    parts: list[list[Window]] = []
    for window in batch:
        longest = parts[-1][0].length if parts else 0
        if parts and longest - window.length <= max(MAX_PADDING * longest, PASS_OVERHEAD_TOKENS):
            parts[-1].append(window)
        else:
            parts.append([window])
    return parts
