"""Many requests to one served model: a few at a time, each answered once, and none after it goes down."""

from __future__ import annotations

import json
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from evalcore._util.progress import Progress
from evalcore.errors import EvalcoreError
from evalcore.models.cache import OutputCache
from evalcore.models.served.client import RequestError
from evalcore.models.served.probing import Served
from evalcore.models.served.replies import Reply, failures
from evalcore.protocol import digest

if TYPE_CHECKING:
    from evalcore.models.served.endpoint import Endpoint

T = TypeVar("T")

#: After this many failures in a row, a trial request shows whether the prompts or the server are at fault.
MAX_FAILURES_IN_A_ROW = 8


def ask_all(
    endpoint: Endpoint,
    served: Served,
    requests: Sequence[T],
    ask: Callable[[T], Reply],
    *,
    trial: T,
    shared: Mapping[str, Any],
    task: str,
    progress: Progress,
) -> list[Reply]:
    """A reply to each request, from the cache where it has one. Failures are never cached.

    Args:
        requests: JSON values. Equal ones are asked once.
        trial: A request that any working server answers.
        shared: All else that the replies depend on.
    """
    # More requests than slots would only queue, count that as latency, and evict each other's prompts.
    at_once = min(endpoint.concurrency, served.slots or endpoint.concurrency)
    keys = [digest(json.dumps(request)) for request in requests]
    distinct = dict(zip(keys, requests, strict=True))
    name = digest(json.dumps([served.identity, shared], sort_keys=True))
    with OutputCache("served", name if endpoint.cache else None) as cache:
        replies = {key: Reply(*json.loads(saved)) for key in distinct if (saved := cache.get(key))}
        waiting = deque(item for item in distinct.items() if item[0] not in replies)
        progress(task, len(replies), len(distinct))
        disrupted, streak = endpoint.client.disrupted, 0

        def must_pause() -> bool:
            return disrupted.is_set() or streak >= MAX_FAILURES_IN_A_ROW

        while waiting:
            disrupted.clear()
            fresh: list[str] = []
            held: dict[str, bytes] = {}
            for key, reply in _in_threads(waiting, ask, at_once, must_pause):
                replies[key] = reply._replace(at_once=at_once)
                streak = streak + 1 if reply.failure else 0
                if not reply.failure:
                    fresh.append(key)
                    held[key] = json.dumps(replies[key]).encode()
                if not disrupted.is_set():  # After a restart, they wait until the model is known again.
                    cache.put(held)
                    held = {}
                progress(task, len(replies), len(distinct))
            done = len(replies) - _failed(replies)
            kept = " What was answered is kept, so a rerun resumes." if done and endpoint.cache else ""
            if streak >= MAX_FAILURES_IN_A_ROW and waiting:
                tried, streak = _attempt(ask, trial), 0
                # Replies that are of no use stop the work only if none has been of any.
                if tried.failure and not (done and tried.seconds is not None):
                    cause = RequestError(tried.failure, tried.told)
                    raise EvalcoreError(
                        f"Stopped, as requests to {endpoint.model} keep failing with {cause}.{kept}"
                    )
            if (fresh or (waiting and disrupted.is_set())) and _has_changed(endpoint, served, kept):
                cache.discard(fresh)
                raise EvalcoreError(
                    f"The model that is served as {endpoint.model!r} changed while it was being asked, so "
                    "its replies are dropped. Run this again."
                )
            cache.put(held)
    if replies and _failed(replies) == len(replies):
        raise EvalcoreError(f"Every request to {endpoint.model} failed: {failures(replies.values())}.")
    return [replies[key] for key in keys]


def _failed(replies: Mapping[str, Reply]) -> int:
    return sum(bool(reply.failure) for reply in replies.values())


def _has_changed(endpoint: Endpoint, served: Served, kept: str) -> bool:
    may_have_restarted = endpoint.client.disrupted.is_set()
    try:
        return not served.is_still(endpoint.identify())
    except EvalcoreError as error:
        if may_have_restarted:
            raise EvalcoreError(f"{error}{kept}") from None
        return False  # It went down only after these replies.


def _attempt(ask: Callable[[T], Reply], request: T) -> Reply:
    try:
        return ask(request)
    except RequestError as error:
        return Reply(None, error.cause, error.told)


def _in_threads(
    waiting: deque[tuple[str, T]], ask: Callable[[T], Reply], most: int, must_pause: Callable[[], bool]
) -> Iterator[tuple[str, Reply]]:
    """Replies as they come, until none waits or it must pause. Those under way are seen to their end.

    The threads are daemons, as an executor would hold up Ctrl-C until every retry had ended.
    """
    done: queue.SimpleQueue[tuple[str, Reply | Exception]] = queue.SimpleQueue()

    def work(key: str, request: T) -> None:
        try:
            done.put((key, _attempt(ask, request)))
        except Exception as error:
            done.put((key, error))

    running, fatal = 0, None
    while True:
        while waiting and running < most and not (fatal or must_pause()):
            threading.Thread(target=work, args=waiting.popleft(), daemon=True).start()
            running += 1
        if not running:
            break
        key, outcome = done.get()
        running -= 1
        if isinstance(outcome, Exception):
            fatal = fatal or outcome
        else:
            yield key, outcome
    if fatal:
        raise fatal
