"""Users' own scores: means, win rates, corrections by trusted labels, corpus scores and suites."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import sacrebleu
from scipy import special

import evalcore as ec
from benchmarks.statistics.cases.rates import outcomes
from benchmarks.statistics.cases.seeds import folded
from benchmarks.statistics.simulation import Case, Draw, Measured, Random
from evalcore._util.arrays import Floats
from evalcore.result import Direction, Estimator

WORD_ERRORS = ec.Metric("word_error_rate", "Word error rate", Direction.LOWER, Estimator.RATE, share=True)


def named(count: int, dataset: str = "simulated") -> dict[str, Any]:
    return {"prompt_ids": np.arange(count), "dataset": dataset}


def reward(scores: Floats, dataset: str = "simulated", **options: Any) -> ec.Result:
    return ec.mean_score(
        scores, **{"name": "reward", "scorer": "simulated", **named(len(scores), dataset), **options}
    )


def wins(games: Any, **options: Any) -> ec.Result:
    return ec.win_rate(games, opponent="simulated", judge="simulated", **named(len(games)), **options)


def qualities(random: Random, prompts: int, gain: float, samples: int = 1) -> Iterator[Floats]:
    """Standard normal, and mostly shared: what is hard for one model tends to be hard for the others."""
    shared = random.normal(0, 0.8, (prompts, 1))
    for shift in (0, 0, gain):
        yield shared + shift + random.normal(0, 0.6, (prompts, samples))


def means(
    prompts: int, gain: float, shape: Callable[[Floats], Floats], samples: int = 1, **options: Any
) -> Draw:
    return lambda random: [
        reward(shape(each), **options) for each in qualities(random, prompts, gain, samples)
    ]


def grades(quality: Floats) -> Floats:
    return np.rint(6 + 2 * quality).clip(1, 10)


def top_grades(quality: Floats) -> Floats:
    """Nineteen in twenty get full marks, and the rest fail badly."""
    return np.where(quality > -1.65, 10, np.rint(7 + 2 * quality).clip(1, 10))


def grouped(random: Random) -> Iterator[Measured]:
    for quality in qualities(random, 30, 0.7):
        yield reward(quality.repeat(8) + random.normal(0, 0.3, 240), groups=np.arange(240) // 8)


def few_changes(random: Random) -> Iterator[Measured]:
    """A small edit to a model leaves most grades as they were."""
    before = random.integers(3, 9, 100).astype(float)
    yield reward(before)
    yield reward(before + random.choice([-1, 0, 1], 100, p=[0.025, 0.95, 0.025]))
    yield reward(before + random.choice([-1, 0, 1], 100, p=[0.005, 0.9, 0.095]))


def missing(gain: float, is_lost: Callable[[Random, Floats, int], Any]) -> Draw:
    """A mean over the scores that are left is not held to the truth, but a difference is."""

    def draw(random: Random) -> Iterator[Measured]:
        for model, quality in enumerate(qualities(random, 300, gain)):
            found = reward(np.where(is_lost(random, quality, model), np.nan, quality))
            yield replace(found, low=None, high=None)

    return draw


def games(prompts: int, lead: float, gain: float) -> Draw:
    return lambda random: [
        wins(np.digitize(quality + lead, [-0.3, 0.3]) / 2) for quality in qualities(random, prompts, gain)
    ]


def judged_grades(labels: int, *, same_prompts: bool) -> Draw:
    """The judge flatters the second model by a whole grade, which the raw scores would take for a gain."""

    def draw(random: Random) -> Iterator[Measured]:
        chosen = random.permutation(1000) < labels
        for quality, bias in zip(qualities(random, 1000, 0.5), (0.3, 1.3, 0.3), strict=True):
            chosen = chosen if same_prompts else random.permutation(chosen)
            truth = grades(quality[:, 0])
            yield reward(truth + bias + random.normal(0, 1, 1000), trusted=np.where(chosen, truth, np.nan))

    return draw


def judged_games(random: Random) -> Iterator[Measured]:
    """The judge gives some lost games to the model, so seldom that 30 labels often show no mistake."""
    for quality, errs in zip(qualities(random, 500, 1.2), (0.02, 0.12, 0.06), strict=True):
        truth = quality[:, 0] > 0
        trusted = np.where(random.permutation(500) < 30, truth, np.nan)
        yield wins(truth | (random.random(500) < errs), trusted=trusted)


def word_errors(sentences: int, rate: float, better: float) -> Draw:
    def draw(random: Random) -> Iterator[Measured]:
        words, difficulty = random.geometric(0.08, sentences), random.gamma(2, 0.5, sentences)
        for chance in (rate, rate, better):
            errors = random.binomial(words, (chance * difficulty).clip(max=1))
            yield ec.measure(WORD_ERRORS, errors, weights=words, **named(sentences))

    return draw


def bleu(outputs: Floats, lengths: Floats) -> float:
    """From each sentence's matches of 1 to 4 words and its length, with sacreBLEU's smoothing."""
    *matches, written = outputs.sum(axis=0)
    precisions = np.maximum(matches, 0.5) / (written - len(outputs) * np.arange(4))
    return 100 * math.exp(np.log(precisions).mean() + min(1 - lengths.sum() / written, 0))


def translations(random: Random, sentences: int, gains: Sequence[float], level: float) -> Iterator[ec.Result]:
    """Outputs are as long as references on average, which is where the brevity penalty has its kink."""
    lengths, shared = 5 + random.geometric(0.07, sentences), random.normal(level, 0.6, sentences)
    for gain in gains:
        chance = special.expit(shared + gain + random.normal(0, 0.4, sentences))
        written = np.maximum(np.rint(lengths * random.normal(1, 0.15, sentences)), 4).astype(int)
        matches = [random.binomial(written, chance)]
        for _ in range(3):
            matches.append(random.binomial(np.maximum(matches[-1] - 1, 0), chance))
        outputs = np.column_stack([*matches, written])
        yield ec.corpus_score(bleu, outputs, lengths, name="bleu", scorer="simulated", **named(sentences))


def translated(sentences: int, gain: float, level: float = 0.5) -> Draw:
    return lambda random: translations(random, sentences, (0, 0, gain), level)


def translated_by_seeds(random: Random) -> Iterator[Measured]:
    seeds = list(translations(random, 30, random.normal([0] * 6 + [0.8] * 3, 0.05).tolist(), 0.5))
    return (folded(seeds[start : start + 3]) for start in (0, 3, 6))


def sacrebleu_scores(random: Random) -> Iterator[Measured]:
    """sacreBLEU's own metric, on sentences in which each word is right by chance."""
    lengths, shared = 4 + random.geometric(0.2, 100), random.normal(0.8, 0.6, 100)
    references = [np.arange(length).astype(str) for length in lengths]
    for gain in (0, 0, 0.55):
        chances = zip(references, special.expit(shared + gain), strict=True)
        outputs = [
            " ".join(np.where(random.random(len(text)) < chance, text, "x")) for text, chance in chances
        ]
        yield ec.corpus_score(
            sacrebleu.BLEU(tokenize="none"), outputs, map(" ".join, references), name="bleu", **named(100)
        )


def macro_f1(predicted: Any, truth: Any) -> float:
    right, said, present = (
        np.bincount(each, minlength=30) for each in (truth[predicted == truth], predicted, truth)
    )
    return float(np.mean(2 * right / np.maximum(said + present, 1)))


def classified(random: Random) -> Iterator[Measured]:
    """Most classes are absent from a small block of the examples."""
    truth = random.choice(30, 400, p=(shares := 1 / np.arange(3, 33)) / shares.sum())
    for right in outcomes(random, 400, (0.6, 0.6, 0.75), [1] * 3):
        predicted = np.where(right[:, 0], truth, random.integers(30, size=400))
        yield ec.corpus_score(macro_f1, predicted, truth, name="macro_f1", scorer="simulated", **named(400))


def suites(sizes: Sequence[int], rates: Sequence[float], gain: float, *, extra: bool = False) -> Draw:
    """With `extra`, the baseline's suite has a member that the others lack."""

    def draw(random: Random) -> Iterator[Measured]:
        tasks = [
            [
                ec.behaviour_rate(
                    found[:, 0], behaviour="correct", scorer="simulated", **named(size, f"task {task}")
                )
                for found in outcomes(random, size, (rate, rate, rate + gain), [1] * 3)
            ]
            for task, (size, rate) in enumerate(zip(sizes, rates, strict=True))
        ]
        for model, members in enumerate(zip(*tasks, strict=True)):
            yield ec.suite_average(members[: -1 if extra and model else None], name="suite")

    return draw


def one_set_of_prompts(random: Random) -> Iterator[Measured]:
    """Four graders read the same outputs, and mostly agree."""
    for quality in qualities(random, 80, 0.4):
        members = [
            reward(quality + random.normal(0, 0.3, (80, 1)), name=f"grader {grader}") for grader in range(4)
        ]
        yield ec.suite_average(members, name="suite")


CASES = [
    Case("Mean score, 200 prompts", means(200, 0.3, np.asarray)),
    Case("Mean score, 50 prompts × 4 samples", means(50, 0.3, np.asarray, 4)),
    Case("Mean score, 30 groups of 8", grouped),
    Case("Mean score, grades from 1 to 10, 30 prompts", means(30, 0.6, grades, bounds=(1, 10))),
    Case("Mean score, 95% full marks, 60 prompts", means(60, -1, top_grades, bounds=(1, 10)), hard=True),
    Case("Mean score, 95% full marks, no bounds, 60 prompts", means(60, -1, top_grades), hard=True),
    Case("Mean score, log-normal, 100 prompts", means(100, 0.5, np.exp), hard=True),
    Case("Mean score, 5% of 100 grades change", few_changes, hard=True),
    Case(
        "Mean score, 2% missing at random",
        missing(0.4, lambda random, quality, _: random.random(quality.shape) < 0.02),
        hard=True,
        truth=(0, 0.4),
    ),
    Case(
        "Mean score, the candidate's worst 10% missing",
        missing(0.9, lambda _, quality, model: (quality < np.quantile(quality, 0.1)) & (model > 0)),
        hard=True,
        truth=(0, 0.9),
    ),
    Case("Win rate with ties, 300 prompts", games(300, 0, 0.35)),
    Case("Win rate of 95% with ties, 40 prompts", games(40, 1.7, -1.2), hard=True),
    Case("Corrected grades, 100 labels on the same prompts", judged_grades(100, same_prompts=True)),
    Case("Corrected grades, 20 labels on other prompts", judged_grades(20, same_prompts=False), hard=True),
    Case("Corrected win rate, 30 labels, a judge that seldom errs", judged_games, hard=True),
    Case("A user's metric, word errors in 200 sentences", word_errors(200, 0.2, 0.15)),
    Case("A user's metric, 2% word errors in 25 sentences", word_errors(25, 0.02, 0.1), hard=True),
    Case("Corpus BLEU, 1,000 sentences", translated(1000, 0.15)),
    Case("Corpus BLEU, 100 sentences", translated(100, 0.4)),
    Case("Corpus BLEU of about 7, 50 sentences", translated(50, 0.6, -0.8), hard=True),
    Case("Corpus BLEU of about 7, 150 sentences", translated(150, 0.4, -0.8), hard=True),
    Case("Corpus BLEU of about 2, 1,000 sentences", translated(1000, 0.2, -1.5), hard=True),
    Case("Corpus BLEU from sacreBLEU's metric, 100 sentences", sacrebleu_scores),
    Case("Corpus BLEU, 20 sentences", translated(20, 0.7), hard=True),
    Case("Corpus BLEU, 30 sentences, 3 seeds a side", translated_by_seeds, hard=True),
    Case("Corpus macro F1, 30 uneven classes, 400 examples", classified, hard=True),
    Case("Suite of 4 tasks of 100 to 400", suites([100, 200, 300, 400], [0.3, 0.5, 0.7, 0.8], 0.09)),
    Case(
        "Suite with a task of 12, and rates near 97%",
        suites([12, 60, 300], [0.97, 0.95, 0.6], -0.2),
        hard=True,
    ),
    Case("Suite of 4 graders on one set of prompts", one_set_of_prompts, hard=True),
    Case("Suites bridged to 3 shared tasks", suites([200] * 4, [0.3, 0.5, 0.7, 0.2], 0.12, extra=True)),
    Case(
        "Suites bridged to 2 small tasks", suites([20, 30, 50], [0.95, 0.9, 0.5], -0.3, extra=True), hard=True
    ),
]
