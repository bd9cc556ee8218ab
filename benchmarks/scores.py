"""A million scores, and corpus scores beside sacreBLEU's paired tests. The scores and texts are synthetic."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import sacrebleu
from sacrebleu.significance import PairedTest
from scipy import stats

import evalcore as ec
from benchmarks.harness import heading, measure, measure_in_turn, show, target

MILLION, SENTENCES = 1_000_000, 1000


def scores() -> None:
    heading("A million scores a side, measured and compared")
    random = np.random.default_rng(0)
    before = random.normal(size=MILLION)
    after = before + random.normal(0.002, 1, MILLION)
    numbers, order = np.arange(MILLION), random.permutation(MILLION)
    names = [f"prompt-{number}" for number in range(MILLION)]
    cases: dict[str, tuple[Any, Any, Any]] = {
        "no prompt ids, and so unpaired": (None, None, after),
        "numbered prompts": (numbers, numbers, after),
        "prompt ids of text": (names, names, after),
        "the same, with one side shuffled": (names, [names[row] for row in order], after[order]),
        "250,000 prompts × 4 samples": (numbers // 4, numbers // 4, after),
    }

    def compared(first: Any, second: Any, values: Any) -> ec.Comparison:
        mean = partial(ec.mean_score, name="reward", scorer="synthetic", dataset="synthetic")
        return ec.compare(mean(before, prompt_ids=first), mean(values, prompt_ids=second))

    for name, arguments in cases.items():
        found = measure(partial(compared, *arguments), repeats=5)
        show(name, found)
        target("seconds", found.seconds, at_most=1)
        if arguments[0] is numbers or arguments[0] is names:
            assert np.isclose(found.value.p_value or 0, stats.ttest_rel(before, after).pvalue)


def texts(seed: int) -> tuple[list[str], list[str], list[str]]:
    """References, and two systems that each get some of their words wrong."""
    random = np.random.default_rng(seed)
    words = np.array(
        ["".join(random.choice(list("abcdefghilmnoprstu"), size)) for size in random.integers(2, 9, 5000)]
    )
    references = [random.choice(words, size) for size in random.integers(8, 36, SENTENCES)]
    difficulty = random.beta(4, 8, SENTENCES)

    def system(gain: float) -> list[str]:
        return [
            " ".join(
                np.where(random.random(len(text)) < chance - gain, random.choice(words, len(text)), text)
            )
            for text, chance in zip(references, difficulty, strict=True)
        ]

    return [" ".join(text) for text in references], system(0), system(0.008)


def plain(metric: Any) -> Any:
    return lambda outputs, wanted: metric.corpus_score(outputs, [wanted]).score


def p_value(function: Any, systems: list[list[str]], references: list[str]) -> float:
    before, after = (
        ec.corpus_score(function, each, references, name="score", scorer="s") for each in systems
    )
    return ec.compare(before, after).p_value or 0.0


def corpus(kind: Any) -> None:
    heading(f"{kind.__name__} of two systems on {SENTENCES:,} sentences, with a paired test")
    references, *systems = texts(0)

    def peer(test: str) -> float:
        named: Any = list(zip("ab", systems, strict=True))
        _, found = PairedTest(named, {"score": kind(references=[references])}, None, test_type=test)()
        results: Any = list(found.values())[-1]
        return float(results[1].p_value)

    def ours(function: Callable[[Any], Any]) -> float:
        return p_value(function(kind()), systems, references)  # a new tokenizer has nothing cached

    calls = {
        "sacreBLEU, approximate randomisation (its default)": partial(peer, "ar"),
        "sacreBLEU, paired bootstrap": partial(peer, "bs"),
        "evalcore, given sacreBLEU's metric": partial(ours, lambda metric: metric),
        "evalcore, given a plain function": partial(ours, plain),
    }
    found = measure_in_turn(*calls.values(), rounds=3)
    for name, each in zip(calls, found, strict=True):
        show(name, each)
    randomised, bootstrap, by_metric, by_function = (each.seconds for each in found)
    print(f"  p-values: {', '.join(f'{each.value:.3f}' for each in found)}")
    target("the metric, times as fast as the bootstrap", bootstrap / by_metric, at_least=1)
    target("a function, times as fast as randomisation", randomised / by_function, at_least=1)
    target("a function, times as fast as the bootstrap", bootstrap / by_function, at_least=1)


def agreement(count: int = 20) -> None:
    heading(f"BLEU's p-value beside that of sacreBLEU's randomisation test, on {count} test sets")
    rows, metric = [], sacrebleu.BLEU()
    for seed in range(count):
        references, *systems = texts(seed)
        results: Any = PairedTest(list(zip("ab", systems, strict=True)), {"": metric}, [references])()[1][
            "BLEU"
        ]
        rows.append(
            [results[1].p_value, *(p_value(each, systems, references) for each in (metric, plain(metric)))]
        )
    peer, *own = np.transpose(rows)
    for name, found in zip(("given sacreBLEU's metric", "given a plain function"), own, strict=True):
        gaps, same = np.abs(found - peer), np.count_nonzero((found < 0.05) == (peer < 0.05))
        print(f"  {name}: off by {np.median(gaps):.3f}, at most {gaps.max():.3f}; {same} verdicts the same")


if __name__ == "__main__":
    logging.getLogger("sacrebleu").setLevel(logging.ERROR)
    scores()
    corpus(sacrebleu.BLEU)
    corpus(sacrebleu.CHRF)
    agreement()
