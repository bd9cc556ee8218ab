"""The "translation" sample runs: three small T5 models translate English into German.

Run `python -m sample_runs.translation`. It takes a few minutes on one core. The sentences and their reference
translations in data/translation/ were written for this project by a model.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import sacrebleu
import transformers

import evalcore as ec
from evalcore.inputs.tables.reading import read_table
from evalcore.models.loading import loading_quietly
from evalcore.run import Run
from sample_runs.saving import save_area

DATA = Path(__file__).parent / "data" / "translation" / "english-german.csv"
PROMPT = "translate English to German: "

# Each run's name, model and number of beams.
RUNS = [
    ("t5-small", "google-t5/t5-small", 1),
    ("t5-small-4-beams", "google-t5/t5-small", 4),
    ("flan-t5-small", "google/flan-t5-small", 1),
    ("flan-t5-base", "google/flan-t5-base", 1),
]


def translate(name: str, sentences: Sequence[str], sampling: dict[str, int]) -> list[str]:
    with loading_quietly(name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    batch = tokenizer([PROMPT + sentence for sentence in sentences], padding=True, return_tensors="pt")
    return list(tokenizer.batch_decode(model.generate(**batch, **sampling), skip_special_tokens=True))


def measured(model: str, beams: int) -> tuple[ec.Result, ...]:
    table, sampling = read_table(DATA), {"num_beams": beams, "max_new_tokens": 48}
    ids, sentences, references = table.ids("prompt_id"), table.texts("prompt"), table.texts("expected")
    outputs = translate(model, sentences, sampling)
    samples = ec.Samples(
        outputs,
        prompt_ids=ids,
        prompts=sentences,
        expected=references,
        dataset=DATA.stem,
        model=model,
        prompt=PROMPT,
        sampling=sampling,
    )
    whole = [
        ec.corpus_score(metric, name=name, samples=samples)
        for name, metric in {"chrf": sacrebleu.CHRF(), "bleu": sacrebleu.BLEU()}.items()
    ]
    each = [
        sacrebleu.sentence_chrf(text, [wanted]).score
        for text, wanted in zip(outputs, references, strict=True)
    ]
    by_sentence = ec.mean_score(
        each,
        name="sentence_chrf",
        scorer=whole[0].protocol["scorer"],
        direction="higher",
        bounds=(0, 100),
        samples=samples,
    )
    return (*whole, by_sentence)


def main() -> None:
    made = (Run(name=name, results=measured(model, beams), model=model) for name, model, beams in RUNS)
    save_area("translation", made, experiment="translation")


if __name__ == "__main__":
    main()
