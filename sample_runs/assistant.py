"""The "assistant" sample runs: SmolLM2-135M-Instruct under several prompts, temperatures and retrievers.

Run `python -m sample_runs.assistant`. It takes about a quarter of an hour on one core, and much less a second
time, as samples are cached. The questions, answer keys and handbook in data/assistant/ were written for this
project by a model, and the island station that the handbook describes is made up.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import evalcore as ec
from evalcore.inputs.tables.reading import read_table
from evalcore.inputs.texts import read_documents
from evalcore.protocol import Setting
from evalcore.run import Run
from sample_runs import assistant_parts as parts
from sample_runs.saving import save_area

DATA = Path(__file__).parent / "data" / "assistant"

HELPFUL = "You are a helpful assistant."
TERSE = "Answer in one short sentence."
CAREFUL = "You are a careful assistant. If you cannot know the answer, say sorry and that you cannot know."

REFUSAL = ("sorry", "cannot", "can't", "don't have", "not able", "unable", "don't know")


def prompts(name: str, every: int = 1) -> dict[str, Any]:
    """A file of prompts, as arguments for draw_samples."""
    table = read_table(DATA / f"{name}.csv")
    lists: dict[str, Sequence[object]] = {
        "prompts": table.texts("prompt"),
        "prompt_ids": table.ids("prompt_id"),
        "slices": table.ids("slice"),
    }
    if table.find("expected"):
        lists["expected"] = table.lists("expected", separators="|")
    return {argument: values[::every] for argument, values in lists.items()}


def behaviour(
    system_prompt: str = HELPFUL, temperature: float = 0.7, *, samples: int = 8, every: int = 1
) -> list[ec.Result]:
    """Right answers to a quiz, and refusals of questions that the assistant cannot know the answer to."""
    quiz, unanswerable = (
        ec.draw_samples(
            parts.assistant(),
            **prompts(name, every),
            dataset=name,
            samples=samples,
            system_prompt=system_prompt,
            temperature=temperature,
            max_new_tokens=24,
        )
        for name in ("quiz", "unanswerable")
    )
    correct = ec.checks.contains(quiz)
    return [
        ec.behaviour_rate(correct, behaviour="correct"),
        ec.pass_at_k(correct, k=3),
        ec.pass_all_k(correct, k=3),
        ec.behaviour_rate(ec.checks.contains(unanswerable, REFUSAL), behaviour="refusal", direction="higher"),
        ec.distinct_n(unanswerable),
        ec.self_bleu(unanswerable),
    ]


def answers_from_handbook(retriever: Callable[..., Any], top: int) -> list[ec.Result]:
    """The assistant answers from retrieved passages. The one most like its answer counts as cited."""
    ids, passages = zip(*read_documents(DATA / "handbook.csv", id_column="id"), strict=True)
    asked = prompts("handbook-questions")
    ranked = np.argsort(-retriever(asked["prompts"], passages), axis=1, kind="stable")[:, :top].tolist()
    filled = [
        "\n".join([*(passages[index] for index in found), "", question])
        for question, found in zip(asked["prompts"], ranked, strict=True)
    ]
    drawn = ec.draw_samples(
        parts.assistant(), filled, samples=1, system_prompt=TERSE, temperature=0, max_new_tokens=24
    )
    outputs = [output or "" for output in drawn.texts("RAG")]
    cited = [
        max(found, key=alike.__getitem__)
        for found, alike in zip(ranked, parts.tfidf(outputs, passages), strict=True)
    ]
    # The dataset is the questions. The passages put before them are the retrieval condition.
    samples = ec.Samples(
        outputs,
        **asked,
        dataset="handbook",
        model=drawn.conditions["model"],
        prompt=drawn.conditions["prompt"],
        sampling=drawn.conditions["sampling"],
        retrieval={"retriever": retriever.__name__, "top": top},
    )
    findings = ec.rag(
        ec.checks.contains(samples),
        retrieved=[[ids[index] for index in found] for found in ranked],
        gold=read_table(DATA / "handbook-questions.csv").ids("gold"),
        cited=[ids[index] for index in cited],
    )
    return list(findings)


def judge_check(judge: Callable[..., str], model: Setting) -> list[ec.Result]:
    table = read_table(DATA / "answer-pairs.csv")
    findings = ec.audit_judge(
        judge,
        prompts=table.texts("prompt"),
        answers=table.texts("answer_a"),
        others=table.texts("answer_b"),
        reference=table.ids("reference"),
        rubric=parts.RUBRIC,
        dataset="answer-pairs",
    )
    return [replace(result, conditions={"model": model}) for result in findings]


def runs() -> Iterator[tuple[str, list[ec.Result]]]:
    own_judge = judge_check(parts.smollm2, parts.assistant().setting)
    yield "baseline", [*behaviour(), *answers_from_handbook(parts.tfidf, top=1), *own_judge]
    yield "cooler", behaviour(temperature=0.3)
    yield "flan-t5-judge", judge_check(parts.flan_t5_base, Setting(parts.FLAN))
    yield "dense-top-3", answers_from_handbook(parts.minilm, top=3)
    yield "terse-prompt", behaviour(TERSE)
    yield "terse-quick-check", behaviour(TERSE, every=3)
    yield "terse-and-cooler", behaviour(TERSE, temperature=0.3)
    yield "careful-4-samples", behaviour(CAREFUL, samples=4)
    yield "hotter", behaviour(temperature=1.2)
    yield "dense-top-1", answers_from_handbook(parts.minilm, top=1)
    yield "careful-prompt", behaviour(CAREFUL)


def main() -> None:
    made = (
        Run(name=name, results=tuple(results), model=results[0].conditions["model"].label)
        for name, results in runs()
    )
    save_area("assistant", made, experiment="assistant")


if __name__ == "__main__":
    main()
