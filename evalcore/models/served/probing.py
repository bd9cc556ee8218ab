"""Which model is being served. Its name does not say, as a server can be restarted with other weights."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from evalcore._util.text import listed
from evalcore.errors import EvalcoreError
from evalcore.models.cache import OutputCache
from evalcore.models.served.client import CHAT, COMPLETIONS, Client, RequestError, dig
from evalcore.models.served.replies import asking, reasoning_in, text_in
from evalcore.protocol import digest

LLAMA_CPP, VLLM, SGLANG, OLLAMA = "llama.cpp", "vLLM", "SGLang", "Ollama"
# They are open-ended, so that two models answer them differently. To change them changes every fingerprint.
PROBES = ("Invent a name for a lighthouse, and explain it.", "Continue: Seven green kettles", "Name a town.")
PROBE_TOKENS = 24
REASONING_TOKENS = 256
MAX_ROUNDS = 3
#: Log-probabilities this close are equal, even from a server that never varies.
TOLERANCE = 1e-4
#: Other people's requests move them further, which must not pass for a change of model within one eval.
TOLERANCE_WITHIN_EVAL = 0.05
MAX_REMEMBERED = 1000

_OWNERS = {"llamacpp": LLAMA_CPP, "vllm": VLLM, "sglang": SGLANG}
_LLAMA_FACTS = ("n_vocab", "n_embd", "n_params", "size")
# What llama.cpp reports, and uses, for a model that has no chat template.
_STAND_IN_TEMPLATE = (
    "{%- for message in messages -%} {{- '<|im_start|>' + message.role + ' ' + message.content + "
    "'<|im_end|> ' -}} {%- endfor -%} {%- if add_generation_prompt -%} {{- '<|im_start|>assistant ' -}} "
    "{%- endif -%}"
)

#: To one probe: the highest log-probabilities of the first token, or else the greedy text, or else None.
Answer = list[float] | str | None


class Probe(NamedTuple):
    """A server's answers to the probes, asked in several rounds.

    Attributes:
        place: A digest of the address, with its port.
    """

    place: str
    rounds: list[list[Answer]]

    @property
    def has_logprobs(self) -> bool:
        return all(isinstance(answer, list) for answer in self.rounds[-1])

    @property
    def is_exact(self) -> bool:
        """Whether it shows the weights, wherever they are served."""
        return self.has_logprobs and self.rounds[-1] == self.rounds[-2]

    def matches(self, other: Probe, tolerance: float = TOLERANCE) -> bool:
        """Whether the two differ by no more than each does from itself."""
        ours, theirs = (list(zip(*probe.rounds, strict=True)) for probe in (self, other))
        gaps = [
            min(itertools.starmap(_distance, itertools.product(one, two)))
            for one, two in zip(ours, theirs, strict=True)
        ]
        if self.place != other.place:
            return self.has_logprobs and max(gaps) <= tolerance
        noises = [max(_spread(one), _spread(two)) for one, two in zip(ours, theirs, strict=True)]
        if self.has_logprobs and other.has_logprobs:
            noises = [max(noises)] * len(noises)
        return all(gap <= max(tolerance, 2 * noise) for gap, noise in zip(gaps, noises, strict=True))


class Served(NamedTuple):
    """What is known of the model behind a name.

    Attributes:
        software: The server's, if it is one whose ways are known.
        chats: Whether it has a chat template.
        facts: What the server reports that would change with the weights.
        longest_context: The most tokens of one request, if the server says.
        slots: How many requests it works on at once, if it says.
    """

    identity: str
    software: str | None
    chats: bool
    facts: Mapping[str, Any]
    longest_context: int | None
    slots: int | None
    probe: Probe

    @property
    def known_by(self) -> str:
        if self.probe.has_logprobs:
            return "log-probabilities" if self.probe.is_exact else "log-probabilities that vary"
        return "greedy text" if any(self.probe.rounds[-1]) else "name"

    def is_still(self, now: Served) -> bool:
        return self.facts == now.facts and self.probe.matches(now.probe, TOLERANCE_WITHIN_EVAL)


def identify(client: Client, model: str, *, place: str, last: Served | None) -> Served:
    """Ask the server, with a few short requests. It takes fewer if it answers just as it did `last` time."""
    try:
        return _identify(client, model, place, last)
    except RequestError as error:
        names = []
        if error.is_refusal:
            with suppress(RequestError):
                names = [client.scrubbed(dig(entry, "id")) for entry in _listing(client)]
        hint = "Check that it runs, and that the base URL is right: most end in /v1."
        if names and model not in names:
            hint = f"It serves {listed(names)}."
        raise EvalcoreError(f"The server does not answer for {model!r}: {error}. {hint}") from None


def _identify(client: Client, model: str, place: str, last: Served | None) -> Served:
    route, tokens, first = _first_reply(client, model, last.software if last else None)
    entries = _listing(client)
    names = (model, first.get("model"), f"{model}:latest")
    entry = next((entry for name in names for entry in entries if dig(entry, "id") == name), None)
    software = _OWNERS.get(str(dig(entry, "owned_by")))
    software = OLLAMA if first.get("system_fingerprint") == "fp_ollama" else software

    has_logprobs = bool(_top_logprobs(first))
    facts = {
        "name": model,
        "served_as": first.get("model"),
        "root": dig(entry, "root"),
        **{name: dig(entry, "meta", name) for name in _LLAMA_FACTS},
    }
    # Ollama gives when a tag was last written. Others give the time of the request, which says nothing.
    created, now = dig(entry, "created"), first.get("created")
    if not has_logprobs and isinstance(created, int) and isinstance(now, int) and created < now:
        facts["created"] = created
    props = client.get("../props") if software == LLAMA_CPP else {}
    chats = route == CHAT and " ".join(str(props.get("chat_template")).split()) != _STAND_IN_TEMPLATE
    counts = dig(entry, "max_model_len") or dig(entry, "meta", "n_ctx"), props.get("total_slots")
    longest, slots = (count if isinstance(count, int) and count > 0 else None for count in counts)

    if last and last.facts == facts and _top_logprobs(first) == last.probe.rounds[-1][0]:
        identity, probe = last.identity, last.probe
    else:
        # Without log-probabilities, only a longer text shows anything, and only if it is greedy.
        tokens = 1 if has_logprobs else max(tokens, PROBE_TOKENS)
        ask = partial(_ask, client, model, route, tokens=tokens, software=software)
        is_random = not has_logprobs and (route, "temperature") in client.refused
        probe, texts = (Probe(place, [[None] * len(PROBES)] * 2), []) if is_random else _probe(ask, place)
        identity = _recognised(digest(json.dumps(facts)), probe, texts)
    return Served(identity, software, chats, facts, longest, slots, probe)


def _first_reply(client: Client, model: str, software: str | None) -> tuple[str, int, dict[str, Any]]:
    """A base model may refuse a chat, and one that reasons may refuse to stop after one token."""
    refusals = []
    for route, tokens in ((CHAT, 1), (CHAT, REASONING_TOKENS), (COMPLETIONS, 1)):
        try:
            return route, tokens, _ask(client, model, route, PROBES[0], tokens, software)
        except RequestError as error:
            if not error.is_refusal:
                raise
            refusals.append(error)
    raise refusals[0]


def _listing(client: Client) -> list[Any]:
    entries = client.get("models").get("data")
    return entries if isinstance(entries, list) else []


def _ask(
    client: Client, model: str, route: str, text: str, tokens: int, software: str | None
) -> dict[str, Any]:
    body = {"model": model, **asking(route, text), "max_tokens": tokens, "temperature": 0}
    if software == LLAMA_CPP:
        body["cache_prompt"] = False  # What a slot holds from earlier requests changes the last digits.
    if wants_logprobs := (route, "logprobs") not in client.refused:
        body |= {"logprobs": True, "top_logprobs": 5} if route == CHAT else {"logprobs": 5}
    try:
        reply = client.post(route, body, optional=["temperature"]).body
    except RequestError as error:
        if not (wants_logprobs and error.is_refusal):
            raise
        # Servers word this refusal in too many ways to tell it from others.
        plain = {name: value for name, value in body.items() if "logprobs" not in name}
        reply = client.post(route, plain, optional=["temperature"]).body
        client.refused.add((route, "logprobs"))
    if not isinstance(dig(reply, "choices", 0), dict):
        raise RequestError("a malformed reply", "it has no choices")
    return reply


def _probe(ask: Callable[[str], dict[str, Any]], place: str) -> tuple[Probe, list[str]]:
    """The probe, and the texts of its last round."""
    rounds: list[list[Answer]] = []
    while len(rounds) < 2 or (len(rounds) < MAX_ROUNDS and rounds[-1] != rounds[-2]):
        replies = list(map(ask, PROBES))
        choices = [reply["choices"][0] for reply in replies]
        texts = [reasoning_in(choice) + (text_in(choice) or "") for choice in choices]
        rounds.append(
            [_top_logprobs(each) or text or None for each, text in zip(replies, texts, strict=True)]
        )
    return Probe(place, rounds), texts


def _top_logprobs(reply: Mapping[str, Any]) -> list[float]:
    given = dig(reply, "choices", 0, "logprobs")
    entries = dig(given, "content", 0, "top_logprobs") or dig(given, "top_logprobs", 0)
    if isinstance(entries, list):
        entries = {place: dig(entry, "logprob") for place, entry in enumerate(entries)}
    values = entries.values() if isinstance(entries, dict) else ()
    found = sorted(float(each) for each in values if isinstance(each, int | float) and -100 < each <= 1)
    # A server that reports them after the temperature gives 0 and nothing else, whatever the model.
    return found[::-1] if len(found) > 1 else []


def _distance(one: Answer, other: Answer) -> float:
    if isinstance(one, list) and isinstance(other, list):
        return max(abs(first - second) for first, second in zip(one, other, strict=False))
    return 0.0 if one == other else math.inf


def _spread(answers: Sequence[Answer]) -> float:
    return max(itertools.starmap(_distance, itertools.combinations(answers, 2)))


def _recognised(facts: str, probe: Probe, texts: Sequence[str]) -> str:
    """A digest for the model, which is that of an earlier probe if it matches one.

    No rounding of values that vary gives one digest every time, so the probes are remembered.
    """
    with OutputCache("served", "probes") as cache:
        known = {name: Probe(*each) for name, each in json.loads(cache.get(facts) or "{}").items()}
        # The closest first, so that a probe under load never takes an exact match's place.
        for name, earlier in sorted(known.items(), key=lambda item: item[1].rounds[-1] != probe.rounds[-1]):
            if earlier.matches(probe):
                return str(name)
        is_steady = probe.has_logprobs or probe.rounds[-1] == probe.rounds[-2]
        shown = probe.rounds[-1] if probe.is_exact else [probe.place, texts if is_steady else None]
        name = digest(json.dumps([facts, shown]))
        if name in known:
            name = digest(json.dumps([facts, probe]))
        kept = list((known | {name: probe}).items())[-MAX_REMEMBERED:]
        cache.put({facts: json.dumps(dict(kept)).encode()})
    return name
