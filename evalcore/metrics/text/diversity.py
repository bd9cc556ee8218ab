"""How varied generated text is: distinct-n, self-BLEU, repetition and the share of duplicates."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

import numpy as np

from evalcore.arrays import Flags, Floats
from evalcore.errors import require_count
from evalcore.metrics.samples import SAMPLED_CONDITIONS, Samples, first_seen_codes
from evalcore.metrics.text.bleu import SelfBleu
from evalcore.metrics.text.ngrams import Counts, run_starts
from evalcore.metrics.text.pooling import Pooled, Within
from evalcore.metrics.text.words import folded
from evalcore.phrases import counted
from evalcore.result import Direction, Estimator, Metric, Result

_metric = partial(Metric, estimator=Estimator.RATIO, conditions=SAMPLED_CONDITIONS)
_share = partial(_metric, estimator=Estimator.RATE, share=True)


def distinct_n(
    samples: Samples | Iterable[str], *, n: int = 2, within: Within | None = None, dataset: str | None = None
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
    return pooled.result(
        metric,
        lambda present: (_firsts(counts, present), corpus.sizes(n) * present),
        needs=f"an output of at least {counted(n, 'word')}",
    )


def self_bleu(
    samples: Samples | Iterable[str], *, n: int = 4, within: Within | None = None, dataset: str | None = None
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
    return pooled.result(metric, shares, needs="at least two outputs to compare", n=n)


def duplicate_outputs(
    samples: Samples | Iterable[str], *, within: Within | None = None, dataset: str | None = None
) -> Result:
    """The share of samples that repeat an earlier one, apart from case and spacing.

    It takes the arguments of `distinct_n`.

    >>> duplicate_outputs(["Yes", "yes ", "No", "Maybe"]).value
    0.25
    """
    pooled = Pooled(samples, within, dataset)
    kinds = first_seen_codes(
        (pool, " ".join(folded(text).split()))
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
    return pooled.result(
        metric, lambda present: (present - _firsts(counts, present), present), needs="an output"
    )


def repetition(samples: Samples | Iterable[str], *, n: int = 4, dataset: str | None = None) -> Result:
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
    return pooled.result(metric, lambda present: (repeated * present, present), needs="an output", n=n)


def _firsts(counts: Counts, present: Flags) -> Floats:
    """For each sample, how many of its n-grams no present sample before it has."""
    kept = counts.where(present[counts.texts])
    return np.bincount(kept.texts[run_starts(kept.grams)], minlength=len(present)).astype(np.float64)
