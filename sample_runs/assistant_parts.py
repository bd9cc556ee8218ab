"""The retrievers and judges of the assistant's sample runs. All are real, and small."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer

from evalcore.models.language.causal_lm import CausalLM, load_causal_lm
from evalcore.models.loading import loading_quietly

ASSISTANT = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
FLAN = "google/flan-t5-base"

RUBRIC = "Which answer is correct? Reply with A or B."


@cache
def assistant() -> CausalLM:
    return load_causal_lm(ASSISTANT, device="cpu")


def tfidf(questions: Sequence[str], passages: Sequence[str]) -> NDArray[np.float64]:
    """How alike each question and each passage are, by the words they share."""
    vectorizer = TfidfVectorizer(stop_words="english").fit(passages)
    return np.asarray((vectorizer.transform(questions) @ vectorizer.transform(passages).T).toarray())


def minilm(questions: Sequence[str], passages: Sequence[str]) -> NDArray[np.float64]:
    """How alike each question and each passage are, by their sentence embeddings."""
    tokenizer, model = _loaded(transformers.AutoModel, EMBEDDER)
    batch = tokenizer([*questions, *passages], padding=True, return_tensors="pt")
    with torch.inference_mode():
        summed = (model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(dim=1)
    embeddings = torch.nn.functional.normalize(summed).double().numpy()
    return np.asarray(embeddings[: len(questions)] @ embeddings[len(questions) :].T)


def smollm2(prompt: str, first: str, second: str, rubric: str) -> str:
    """The assistant as a judge: whichever letter it finds likelier."""
    model, tokenizer, *_ = assistant()
    messages = [{"role": "user", "content": _question(prompt, first, second, rubric)}]
    batch = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    with torch.inference_mode():
        return _likelier(model(**batch, logits_to_keep=1).logits[0, -1], tokenizer)


def flan_t5_base(prompt: str, first: str, second: str, rubric: str) -> str:
    """Flan-T5 as a judge, in the same way."""
    tokenizer, model = _loaded(transformers.AutoModelForSeq2SeqLM, FLAN)
    batch = tokenizer(_question(prompt, first, second, rubric), return_tensors="pt")
    start = torch.tensor([[model.config.decoder_start_token_id]])
    with torch.inference_mode():
        return _likelier(model(**batch, decoder_input_ids=start).logits[0, -1], tokenizer)


def _question(prompt: str, first: str, second: str, rubric: str) -> str:
    return f"Question: {prompt}\nA: {first}\nB: {second}\n{rubric}"


def _likelier(logits: Any, tokenizer: Any) -> str:
    return max("AB", key=lambda letter: float(logits[tokenizer.encode(letter, add_special_tokens=False)[0]]))


@cache
def _loaded(kind: Any, name: str) -> tuple[Any, Any]:
    with loading_quietly(name):
        return transformers.AutoTokenizer.from_pretrained(name), kind.from_pretrained(name).eval()
