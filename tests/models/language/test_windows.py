"""How documents are cut into windows, and how those are batched."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalcore import EvalcoreError
from evalcore.models.language.windows import Window, Windowing, batches_by_length, group_by_length

LENGTHS = st.integers(0, 60)
WINDOWS = st.integers(2, 12).flatmap(lambda window: st.tuples(st.just(window), st.integers(1, window)))


def test_the_last_lm_eval_window_reaches_back_to_be_full():
    assert list(Windowing(4, 4, "lm-eval").cut(0, 11, 1)) == [(0, 0, 1, 5), (0, 4, 5, 9), (0, 6, 9, 11)]


def test_disjoint_transformers_windows_skip_their_first_tokens():
    assert list(Windowing(4, 4, "transformers").cut(0, 11, 1)) == [(0, 0, 1, 4), (0, 4, 5, 8), (0, 8, 9, 11)]


@settings(max_examples=200)
@given(LENGTHS, WINDOWS, st.integers(1, 30), st.sampled_from(["lm-eval", "transformers"]))
def test_any_stride_scores_each_token_once_with_the_context_that_it_promises(
    length, shape, first, convention
):
    window, stride = shape
    windows = list(Windowing(window, stride, convention).cut(0, length, first))
    skips = convention == "transformers" and stride == window
    expected = [index for index in range(first, length) if not (skips and index % window == 0)]
    assert [index for cut in windows for index in range(cut.first, cut.stop)] == expected
    for cut in windows:
        assert 0 < cut.length <= window
        assert cut.start == 0 or cut.first - cut.start >= window - stride + (convention == "lm-eval")


def test_a_stride_that_would_skip_tokens_is_refused():
    with pytest.raises(EvalcoreError, match="stride of 9 would skip tokens"):
        Windowing(8, 9, "lm-eval")


@given(st.lists(st.integers(1, 300), max_size=60), st.none() | st.integers(1, 5))
def test_batches_hold_every_window_once_and_little_padding(lengths, size):
    windows = [Window(index, 0, 1, length + 1) for index, length in enumerate(lengths)]
    batches = batches_by_length(windows, tokens=256, size=size)
    assert sorted(window for batch in batches for window in batch) == windows
    for batch in batches:
        assert len(batch) <= (size or 1) or (not size and sum(window.length for window in batch) <= 256)
        parts = group_by_length(batch)
        assert [window for part in parts for window in part] == batch
        for longest, *others in parts:
            assert all(
                0 <= longest.length - window.length <= max(longest.length / 10, 24) for window in others
            )
