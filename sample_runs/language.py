"""The demo's runs of language models, on the short texts in texts/, which a model wrote for this project.

python -m sample_runs.language
"""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

import evalcore as ec
from evalcore.metrics.suites import language_metrics
from evalcore.models.language.causal_lm import CausalLM, identified, load_causal_lm
from evalcore.models.language.documents import Corpus, read_corpus
from evalcore.run import Run
from sample_runs.saving import save_area

TEXTS = Path(__file__).parent / "data" / "language"
DATASET = "field-notes"
CHECKPOINTS = (0, 4, 8, 16, 32)


def _measure(lm: CausalLM, corpus: Corpus, **options: Any) -> list[ec.Result]:
    predictions = ec.score_texts(
        lm,
        corpus.texts,
        prompts=corpus.prompts,
        example_ids=corpus.ids,
        slices=corpus.slices,
        dataset=DATASET,
        **options,
    )
    return language_metrics(predictions, top_k=[1])


def _run(name: str, results: Sequence[ec.Result]) -> Run:
    return Run(name=name, model=results[0].conditions["model"].label, results=tuple(results))


def _load(source: str) -> CausalLM:
    lm = load_causal_lm(source, device="cpu")
    return lm._replace(setting=replace(lm.setting, label=source.partition("/")[2]))


def _after_first_sentence(corpus: Corpus) -> Corpus:
    prompts = [re.split(r"(?<=\.)\s", text, maxsplit=1)[0] for text in corpus.texts]
    return corpus._replace(prompts=prompts, texts=list(map(str.removeprefix, corpus.texts, prompts)))


def _rounded(lm: CausalLM, bits: int) -> CausalLM:
    """The model with each output's weights rounded to the nearest of 2^bits − 1 levels."""
    model = copy.deepcopy(lm.model)
    with torch.no_grad():
        for weights in model.transformer.h.parameters():
            if weights.ndim == 2:
                step = weights.abs().amax(0) / (2 ** (bits - 1) - 1)
                weights.copy_((weights / step).round() * step)
    return identified(model, lm.tokenizer, name=f"{lm.setting}-int{bits}")


def _fine_tuned(lm: CausalLM, corpus: Corpus) -> Iterator[ec.Result]:
    """Train on a few texts like the held-out ones, for long enough to learn their style and then overfit."""
    torch.manual_seed(0)
    model, tokenizer = copy.deepcopy(lm.model).train(), lm.tokenizer
    texts = read_corpus(TEXTS / "training.jsonl").texts
    optimiser = torch.optim.AdamW(model.transformer.h.parameters(), lr=1e-4)
    model.transformer.wte.requires_grad_(False)
    for step in range(CHECKPOINTS[-1] + 1):
        if step in CHECKPOINTS:
            results = _measure(identified(model, tokenizer, name=f"{lm.setting}-tuned"), corpus)
            yield from (
                replace(result, step=step) for result in results if result.metric != "word_perplexity"
            )
        for index in range(3 * step, 3 * step + 3):
            tokens = torch.tensor([tokenizer.encode(tokenizer.bos_token + texts[index % len(texts)])])
            model(tokens, labels=tokens).loss.backward()
        optimiser.step()
        optimiser.zero_grad()


def _from_own_loop(lm: CausalLM, corpus: Corpus) -> list[ec.Result]:
    """From a loop that does not say what the context was, which leaves its results unverified."""
    batches = []
    for text in corpus.texts:
        tokens = torch.tensor([lm.tokenizer.encode(lm.tokenizer.bos_token + text)])
        with torch.no_grad():
            logits = lm.model(tokens).logits
        batches.append(
            ec.Predictions.from_logits(
                logits, tokens, shift=True, tokenizer=lm.tokenizer, texts=[text], dataset=DATASET
            )
        )
    results = language_metrics(ec.Predictions.concat(batches), top_k=[1])
    return [replace(result, conditions={"model": lm.setting}) for result in results]


def runs() -> Iterator[Run]:
    """In the order of the demo's dates. The first is the baseline."""
    corpus = read_corpus(TEXTS / "held-out.jsonl", id_column="id", slice_column="topic")
    small, large = _load("distilbert/distilgpt2"), _load("openai-community/gpt2")
    yield _run("distilgpt2", _measure(small, corpus))
    yield _run("distilgpt2-tuned", list(_fine_tuned(small, corpus)))
    yield _run("gpt2-own-loop", _from_own_loop(large, corpus))
    yield _run("gpt2-first-12", _measure(large, corpus.first(12)))
    yield _run("distilgpt2-window-32", _measure(small, corpus, window=32))
    yield _run("gpt2-completions", _measure(large, _after_first_sentence(corpus)))
    yield _run("pythia-14m", _measure(_load("EleutherAI/pythia-14m"), corpus))
    yield _run("distilgpt2-int8", _measure(_rounded(small, 8), corpus))
    yield _run("distilgpt2-int4", _measure(_rounded(small, 4), corpus))
    yield _run("gpt2", _measure(large, corpus))


if __name__ == "__main__":
    save_area("language", runs(), experiment="language-models")
