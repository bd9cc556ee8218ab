"""Samples from a served model, drawn as a local model's are wherever the server allows it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from evalcore._util.progress import Progress
from evalcore._util.text import counted
from evalcore.errors import EvalcoreError
from evalcore.models.language.decoding import Decoding, prompt_setting, sample_seeds
from evalcore.models.served.batches import ask_all
from evalcore.models.served.client import CHAT, COMPLETIONS
from evalcore.models.served.probing import LLAMA_CPP, OLLAMA, SGLANG, VLLM, Served
from evalcore.models.served.replies import Reply, asking, failure_notes, read_text
from evalcore.models.served.usage import ServedSamples

if TYPE_CHECKING:
    from evalcore.models.served.endpoint import Endpoint

MAX_SEED = 2**31 - 1
MAX_STOPS = 4  # OpenAI's limit

_NO_PENALTIES = {"frequency_penalty": 0, "presence_penalty": 0}
_AS_VLLM = {"top_k": -1, "min_p": 0, "repetition_penalty": 1}
#: What switches off each server's own defaults, and those of a model's generation_config.json.
_NEUTRAL: dict[str | None, dict[str, Any]] = {
    LLAMA_CPP: {
        # By default the temperature comes last, and so after top-p.
        "samplers": [
            "penalties",
            "dry",
            "temperature",
            "top_n_sigma",
            "top_k",
            "top_p",
            "min_p",
            "typ_p",
            "xtc",
        ],
        **dict.fromkeys(
            ["top_k", "min_p", "dry_multiplier", "xtc_probability", "mirostat", "dynatemp_range"], 0
        ),
        "repeat_penalty": 1,
        "typical_p": 1,
        "top_n_sigma": -1,
        "ignore_eos": False,
    },
    VLLM: _AS_VLLM,
    SGLANG: _AS_VLLM,
}


class Prompting(NamedTuple):
    system_prompt: str | None
    chat_template: bool | None


def draw_served(
    endpoint: Endpoint,
    columns: Mapping[str, Any],
    prompting: Prompting,
    decoding: Decoding,
    *,
    dataset: str | None,
    seed: int,
    progress: Progress,
) -> ServedSamples:
    """`draw_samples` for an Endpoint. `columns` are the lists of Samples, with an entry a sample."""
    served = endpoint.identify()
    if prompting.chat_template and not served.chats:
        raise EvalcoreError(f"{endpoint.model} has no chat template, so it cannot be prompted as a chat.")
    own_format = prompting.chat_template is None or bool(prompting.chat_template)
    route = CHAT if own_format and served.chats else COMPLETIONS
    if route == COMPLETIONS and served.software == OLLAMA:
        raise EvalcoreError("Through OpenAI's API, Ollama puts every prompt in the model's template.")
    body = request_body(endpoint, served, decoding)
    # What a server refuses can be left out only where it then draws the same way. Stops are applied here too.
    defaults = {"temperature": 1, "top_p": 1, **_NO_PENALTIES}
    optional = ["seed", "stop", *(name for name, value in defaults.items() if body[name] == value)]

    def ask(request: tuple[str, int]) -> Reply:
        text, own_seed = request
        asked = {**body, **asking(route, text, prompting.system_prompt), "seed": own_seed % MAX_SEED}
        reply = read_text(endpoint.client.post(route, asked, optional))
        if reply.failure:
            return reply
        if (stopped := decoding.until_stop(reply.value["text"])) is not None:
            return reply._replace(value=reply.value | {"text": stopped, "cut": False})
        is_short = reply.value["cut"] and (reply.output_tokens or 0) < decoding.max_new_tokens
        if is_short and served.software in _NEUTRAL and reply.output_tokens is not None:
            return reply._replace(value=None, failure="too little room in the server's context")
        return reply

    prompts = columns["prompts"]
    replies = ask_all(
        endpoint,
        served,
        list(zip(prompts, sample_seeds(prompts, seed), strict=True)),
        ask,
        trial=("Say hello.", 0),
        shared={"route": route, "body": body, "system": prompting.system_prompt, "stop": decoding.stop},
        task="Sampling",
        progress=progress,
    )
    # Ollama's API cannot switch off the top-k and the repeat penalty of a Modelfile.
    unseen = {"other_settings": "Ollama's"} if served.software == OLLAMA else {}
    samples = ServedSamples(
        [reply.value and reply.value["text"] for reply in replies],
        **columns,
        dataset=dataset,
        model=endpoint.describe(served),
        prompt=prompt_setting(prompting.system_prompt, own_format=own_format, templated=route == CHAT),
        sampling=decoding.settings() | endpoint.extra_body | unseen,
        seed=seed,
        notes=[
            *_notes(replies, served, limit=decoding.max_new_tokens),
            *(["The server takes no seed."] if (route, "seed") in endpoint.client.refused else []),
        ],
    )
    samples.replies, samples.price = replies, endpoint.price
    return samples


def request_body(endpoint: Endpoint, served: Served, decoding: Decoding) -> dict[str, Any]:
    """Every setting is spelled out, so that none of the server's own applies unseen."""
    settings = decoding.settings()
    if "top_k" in settings and "top_k" in endpoint.extra_body:
        raise EvalcoreError("top_k is given twice, once in the extra body.")
    if "top_k" in settings and served.software not in _NEUTRAL:
        raise EvalcoreError(
            "top_k is no part of OpenAI's API, so this server may ignore it without a word. "
            'If you know that it applies it, give it in the extra body, as in {"top_k": 40}.'
        )
    return {
        "model": endpoint.model,
        **_NO_PENALTIES,
        **_NEUTRAL.get(served.software, {}),
        "temperature": decoding.temperature,
        "top_p": settings.get("top_p", 1),
        "max_tokens": decoding.max_new_tokens,
        **({"top_k": decoding.top_k} if "top_k" in settings else {}),
        **({"stop": decoding.stop[:MAX_STOPS]} if decoding.stop else {}),
        **endpoint.extra_body,
    }


def _notes(replies: Sequence[Reply], served: Served, *, limit: int) -> list[str]:
    causes = {
        "cut": f"cut off at the limit of {counted(limit, 'new token')}",
        "reasoned": "came after reasoning, which counts towards the limit and is no part of the output",
    }
    counts = {name: sum(bool(reply.value and reply.value[name]) for reply in replies) for name in causes}
    notes = [f"{counted(count, 'sample')} {causes[name]}." for name, count in counts.items() if count]
    if served.software not in (*_NEUTRAL, OLLAMA):
        notes.append("The server may apply defaults that OpenAI's API has no setting for, such as a top-k.")
    if not served.probe.has_logprobs:
        notes.append(f"The model is known only by its {served.known_by}, which other weights may share.")
    return [*failure_notes(replies, "request"), *notes]
