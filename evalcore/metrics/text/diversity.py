"""How varied generated text is: distinct-n, self-BLEU, repetition and the share of duplicates."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Literal

import numpy as np

from evalcore._util.arrays import Flags, Floats, Integers
from evalcore._util.text import counted
from evalcore.errors import EvalcoreError, NotApplicableError, require_count
from evalcore.metrics.estimates import with_protocol
from evalcore.metrics.text.ngrams import Counts, NgramCorpus, casefold, run_starts, stable_sort
from evalcore.metrics.text.samples import SAMPLED_CONDITIONS, Samples, first_seen_codes
from evalcore.protocol import Setting, SettingLike, digest
from evalcore.result import Direction, Estimator, Metric, Result
from evalcore.stats.estimators import jackknife_error, jackknife_skew
from evalcore.stats.intervals import skewed_quantiles

_metric = partial(Metric, estimator=Estimator.RATIO, conditions=SAMPLED_CONDITIONS)
_share = partial(_metric, estimator=Estimator.RATE, share=True)

Within = Literal["prompt", "all"]
# Given which samples are present, each one's part of a numerator and of a denominator.
_Shares = Callable[[Flags], tuple[Floats, Floats | Integers | Flags]]

_JACKKNIFE_GROUPS = 20

# What an order of n-grams with no match counts as: smoothing method 1 of Chen and Cherry (2014).
_NO_MATCH = 0.1


def distinct_n(
    samples: Samples | Iterable[str],
    *,
    n: int = 2,
    within: Within | None = None,
    dataset: str | None = None,
    protocol: Mapping[str, SettingLike] | None = None,
) -> Result:
    """Different word n-grams ÷ all word n-grams (Li and others, 2016).

    Args:
        within: "prompt" measures each prompt's samples, and averages over prompts. "all" pools every sample.
            Left out, it is "prompt" when prompts have several samples.

    >>> distinct_n(["the cat sat", "the cat ran"]).value
    0.75
    """
    pooled = Pooled(samples, within, dataset)
    corpus = pooled.corpus()
    counts = corpus.counts(require_count(n, name="n"))
    metric = _metric(
        f"distinct_{n}",
        f"Distinct-{n}",
        Direction.HIGHER,
        about=f"The share of word {n}-grams that differ. It falls with length, and nonsense scores high.",
    )
    result = pooled.result(
        metric,
        lambda present: (_firsts(counts, present), corpus.sizes(n) * present),
        needs=f"an output of at least {counted(n, 'word')}",
    )
    return with_protocol(result, protocol)


def self_bleu(
    samples: Samples | Iterable[str],
    *,
    n: int = 4,
    within: Within | None = None,
    dataset: str | None = None,
    protocol: Mapping[str, SettingLike] | None = None,
) -> Result:
    """The mean BLEU-n, from 0 to 1, of each sample against the others (Zhu and others, 2018).

    It takes the arguments of `distinct_n`, and equals NLTK's `sentence_bleu` with smoothing method 1.

    >>> self_bleu(["one two three four", "one two three four"]).value
    1.0
    """
    pooled = Pooled(samples, within, dataset)
    bleu = SelfBleu(pooled.corpus(), require_count(n, name="n"))

    def shares(present: Flags) -> tuple[Floats, Flags]:
        scores = bleu.scores(present)
        return np.nan_to_num(scores), ~np.isnan(scores)

    metric = _metric(
        "self_bleu",
        "Self-BLEU",
        Direction.LOWER,
        about="How much each sample's wording resembles the others'. It rises with their number, "
        "and says nothing of quality or meaning.",
    )
    result = pooled.result(metric, shares, needs="at least two outputs to compare", n=n)
    return with_protocol(result, protocol)


def duplicate_outputs(
    samples: Samples | Iterable[str],
    *,
    within: Within | None = None,
    dataset: str | None = None,
    protocol: Mapping[str, SettingLike] | None = None,
) -> Result:
    """The share of samples that repeat an earlier one, apart from case and spacing.

    It takes the arguments of `distinct_n`.

    >>> duplicate_outputs(["Yes", "yes ", "No", "Maybe"]).value
    0.25
    """
    pooled = Pooled(samples, within, dataset)
    kinds = first_seen_codes(
        (pool, " ".join(casefold(text).split()))
        for pool, text in zip(pooled.pools.tolist(), pooled.texts, strict=True)
    )
    counts = Counts(kinds, np.arange(len(kinds)), np.ones_like(kinds)).where(np.argsort(kinds))
    metric = _share(
        "duplicate_outputs",
        "Duplicate outputs",
        Direction.LOWER,
        about="The share of samples that repeat another word for word. It rises with their number, "
        "and is rightly high where a prompt has one short answer.",
    )
    result = pooled.result(
        metric, lambda present: (present - _firsts(counts, present), present), needs="an output"
    )
    return with_protocol(result, protocol)


def repetition(
    samples: Samples | Iterable[str],
    *,
    n: int = 4,
    dataset: str | None = None,
    protocol: Mapping[str, SettingLike] | None = None,
) -> Result:
    """The share of a sample's word n-grams that it has already used, averaged (Welleck and others, 2019).

    A sample of fewer than n words repeats nothing.

    >>> repetition(["again and again and again"], n=2).value
    0.5
    """
    pooled = Pooled(samples, "prompt", dataset)
    corpus = pooled.corpus()
    different = np.bincount(corpus.counts(require_count(n, name="n")).texts, minlength=len(corpus.lengths))
    repeated = (corpus.sizes(n) - different) / np.maximum(corpus.sizes(n), 1)
    metric = _share(
        "repetition",
        "Repetition",
        Direction.LOWER,
        unbiased_in_n=True,
        about="The share of a sample's phrases that it has already used. It rises with length.",
    )
    result = pooled.result(metric, lambda present: (repeated * present, present), needs="an output", n=n)
    return with_protocol(result, protocol)


def _firsts(counts: Counts, present: Flags) -> Floats:
    """For each sample, how many of its n-grams no present sample before it has."""
    kept = counts.where(present[counts.texts])
    return np.bincount(kept.texts[run_starts(kept.grams)], minlength=len(present)).astype(np.float64)


class Pooled:
    """Samples, and which of them are compared with each other."""

    def __init__(self, samples: Samples | Iterable[str], within: Within | None, dataset: str | None) -> None:
        if within not in (None, "prompt", "all"):
            raise EvalcoreError(f'within is "prompt" or "all", but got {within!r}.')
        self._samples = samples if isinstance(samples, Samples) else Samples(samples)
        self._dataset = dataset
        self._within = within or ("all" if self._samples.depth.samples == 1 else "prompt")
        outputs = self._samples.texts("Measuring diversity")
        self._present = np.array([output is not None for output in outputs])
        self.texts = [output or "" for output in outputs]
        self.pools = self._samples.codes * (self._within == "prompt")

    def corpus(self) -> NgramCorpus:
        return NgramCorpus(self.texts, self.pools)

    def result(self, metric: Metric, shares: _Shares, *, needs: str, **settings: int) -> Result:
        samples = self._samples
        totals, weights = (samples.sums(part) for part in shares(self._present))
        if not weights.any():
            raise NotApplicableError(
                f"{metric.label} needs {needs}{' in a prompt' * (self._within == 'prompt')}."
            )
        if self._within == "prompt":
            totals, weights = totals / np.maximum(weights, 1), (weights > 0).astype(np.float64)
        failed = np.count_nonzero(~self._present)
        result = samples.result(
            metric,
            {"total": totals, "weight": weights},
            scorer=Setting.of({"within": self._within, **settings}),
            dataset=self._dataset,
            caption=counted(len(samples) - failed, "sample") + (f", {failed:,} failed" if failed else ""),
            details={"samples": len(samples), "failed": int(failed), "missing": samples.depth.missing},
        )
        if self._within == "all":
            result = self._as_whole_set(result, shares)
        if result.low is None or result.high is None:
            return result
        return replace(result, low=max(result.low, 0.0), high=min(result.high, 1.0))

    def _as_whole_set(self, result: Result, shares: _Shares) -> Result:
        """Pooled, a sample's share depends on all the others, so the jackknife has to measure afresh."""
        groups = self._jackknife_groups()
        parts = int(groups.max()) + 1
        sums = [[part.sum() for part in shares(self._present & (groups != left))] for left in range(parts)]
        left_out = np.array([total / weight if weight else math.nan for total, weight in sums])
        error = jackknife_error(left_out)
        whole = replace(result.definition, estimator=Estimator.WHOLE_SET)
        if not error:
            if result.definition.share and error is not None:  # no copy at all still has Wilson's interval
                return replace(result, definition=whole, stderr=error)
            return replace(result, definition=whole, stderr=None, low=None, high=None, method="")
        below, above = skewed_quantiles(parts - 1, jackknife_skew(left_out))
        low, high = result.value - below * error, result.value + above * error
        if result.definition.share:
            low, high = min(low, result.low or 0.0), max(high, result.high or 0.0)
        method = f"jackknife over {parts} groups of prompts, at this number of samples"
        return replace(result, definition=whole, stderr=error, low=low, high=high, method=method)

    def _jackknife_groups(self) -> Integers:
        """Prompts dealt into groups in an order that their content decides, and their place does not."""
        samples = self._samples
        names = samples.groups or samples.prompts or samples.ids
        if names is None:
            # Copies of one text must scatter as other samples do, so each is told apart by a number.
            copies: defaultdict[str, Iterator[int]] = defaultdict(count)
            names = [f"{next(copies[text])} {text}" for text in self.texts]
        shuffled = np.unique([digest(name) for name in names], return_inverse=True)[1]
        groups: Integers = shuffled[samples.codes] % _JACKKNIFE_GROUPS
        return groups


class SelfBleu:
    """Each text's BLEU against the others in its pool, for any part of a corpus, from one count of n-grams.

    An n-gram's count is clipped at the most times that any other text holds it. That is the second highest
    count for the text that holds it most, and no limit for the rest, so one sort replaces every comparison.
    """

    def __init__(self, corpus: NgramCorpus, n: int) -> None:
        self._corpus = corpus
        self._orders = [_shared_and_ranked(counts) for counts in corpus.counts_up_to(n)]

    def scores(self, present: Flags) -> Floats:
        """The BLEU of each present text against the others present. NaN for the rest, and for one alone."""
        corpus = self._corpus
        matches = [_matches(counts.where(present[counts.texts]), len(present)) for counts in self._orders]
        precisions = [
            np.maximum(matched, _NO_MATCH) / np.maximum(corpus.sizes(n), 1)
            for n, matched in enumerate(matches, start=1)
        ]
        nearest = np.full(len(present), np.nan)
        nearest[present] = _nearest_lengths(corpus.lengths[present], corpus.pools[present])
        brevity = np.minimum(1 - nearest / np.maximum(corpus.lengths, 1), 0)
        scores: Floats = np.exp(brevity + np.log(precisions).mean(axis=0)) * (matches[0] > 0)
        return scores


def _shared_and_ranked(counts: Counts) -> Counts:
    """The n-grams that several texts hold, each with the text that holds it most often first."""
    shared = counts.where(np.bincount(counts.grams)[counts.grams] > 1)
    most = int(shared.times.max(initial=0))
    return shared.where(stable_sort(shared.grams.astype(np.int64) * most + most - shared.times)[1])


def _matches(ranked: Counts, texts: int) -> Floats:
    leads = run_starts(ranked.grams)
    clipped = ranked.times * ~leads
    clipped[:-1] += clipped[1:] * leads[:-1]  # a leader gets the count of the runner-up
    return np.bincount(ranked.texts, clipped, texts).astype(np.float64)


def _nearest_lengths(lengths: Integers, pools: Integers) -> Floats:
    """The closest length of another text in the pool, the shorter of two as close; NaN if there is none."""
    order = stable_sort(pools * (lengths.max(initial=0) + 1) + lengths)[1]
    gaps = np.where(np.diff(pools[order]) == 0, np.diff(lengths[order]), np.inf)
    below, above = np.append(np.inf, gaps), np.append(gaps, np.inf)
    nearest = np.empty(len(lengths))
    nearest[order] = lengths[order] + np.where(below <= above, -below, above)
    return np.where(np.isfinite(nearest), nearest, np.nan)
