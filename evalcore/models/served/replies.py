"""What a request asks, and what its reply amounts to: a value, or the reason that there is none."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from evalcore._util.text import counted, encodable
from evalcore.models.served.client import CHAT, Response, dig


class Reply(NamedTuple):
    """The outcome of one request, as it is cached.

    Attributes:
        value: Plain JSON, or None if it failed.
        failure: Why, in a few words that many failures share.
        told: What the server said of the failure.
        input_tokens, output_tokens, seconds: None where they are not known.
        at_once: How many requests could be under way with it.
    """

    value: Any
    failure: str = ""
    told: str = ""
    input_tokens: int | None = None
    output_tokens: int | None = None
    seconds: float | None = None
    at_once: int = 1

    @classmethod
    def of(cls, response: Response, value: Any = None, *, failure: str = "", told: str = "") -> Reply:
        counts = (dig(response.body, "usage", name) for name in ("prompt_tokens", "completion_tokens"))
        given, written = (count if type(count) is int and 0 <= count < 2**40 else None for count in counts)
        total = dig(response.body, "usage", "total_tokens")
        if given is not None and written is not None and type(total) is int and total < 2**40:
            written = max(written, total - given)  # Some count reasoning, which is billed, only in the total.
        return cls(value, failure, told, given or None, written if given else None, response.seconds)


def asking(route: str, text: str, system_prompt: str | None = None) -> dict[str, Any]:
    """The part of a request that holds the prompt."""
    if route != CHAT:
        return {"prompt": encodable(f"{system_prompt}\n\n{text}" if system_prompt else text)}
    system = [{"role": "system", "content": encodable(system_prompt)}] if system_prompt else []
    return {"messages": [*system, {"role": "user", "content": encodable(text)}]}


def text_in(choice: Mapping[str, Any]) -> str | None:
    """What the model answered, of which a refusal and a tool call are kinds."""
    content = dig(choice, "message", "content")
    if isinstance(content, list):
        parts = [text for part in content if isinstance(text := dig(part, "text"), str)]
        content = "".join(parts) if parts else None
    calls = dig(choice, "message", "tool_calls")
    called = json.dumps([dig(call, "function") for call in calls]) if calls and type(calls) is list else None
    found = (content, dig(choice, "message", "refusal") or None, choice.get("text"), called)
    return max((text for text in found if isinstance(text, str)), key=bool, default=None)


def reasoning_in(choice: Mapping[str, Any]) -> str:
    found = (dig(choice, "message", name) for name in ("reasoning_content", "reasoning"))
    return next((text for text in found if text and isinstance(text, str)), "")


def read_text(response: Response) -> Reply:
    """Its value has the `text`, whether it was `cut` at the limit, and whether the model `reasoned` apart."""
    choice = dig(response.body, "choices", 0)
    if not isinstance(choice, dict):
        return Reply.of(response, failure="a reply with no choices")
    text, end = text_in(choice), choice.get("finish_reason")
    thoughts = dig(response.body, "usage", "completion_tokens_details", "reasoning_tokens")
    reasoned = bool(thoughts or reasoning_in(choice))
    if end == "content_filter":
        return Reply.of(response, failure="the content filter")
    if end in ("error", "abort", "cancelled", "failed", "insufficient_system_resource"):
        return Reply.of(response, failure="a reply that the server broke off")
    if not text and (reasoned or (end == "length" and "message" in choice)):
        told = "allow more new tokens" if end == "length" else ""
        return Reply.of(response, failure="reasoning that ended before any answer", told=told)
    if text is None or not (text or end):
        return Reply.of(response, failure="a reply with no text")
    return Reply.of(response, {"text": text, "cut": end == "length", "reasoned": reasoned})


def failures(replies: Iterable[Reply]) -> str:
    """The causes, the commonest first, each with the first thing that the server said of it."""
    failed = [reply for reply in replies if reply.failure]
    told = {reply.failure: f" ({reply.told})" for reply in reversed(failed) if reply.told}
    causes = Counter(reply.failure for reply in failed).most_common(4)
    return "; ".join(f"{count:,} with {cause}{told.get(cause, '')}" for cause, count in causes)


def failure_notes(replies: Iterable[Reply], noun: str) -> list[str]:
    failed = [reply for reply in replies if reply.failure]
    note = f"{counted(len(failed), noun)} failed: {failures(failed)}. A rerun asks only for those again."
    return [note] if failed else []
