"""A mock of an OpenAI-compatible server on loopback, for faults that a real one cannot be made to show."""

import json
import random
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from evalcore.models.served.endpoint import Endpoint
from evalcore.models.served.probing import PROBES

#: In place of an answer, it closes the connection.
HANG_UP = object()


class Raw(NamedTuple):
    """A response, exactly as it is sent."""

    status: int
    body: object
    headers: tuple = (("retry-after-ms", "1"),)


def error(status, message="Something went wrong.", code=None):
    return Raw(status, {"error": {"message": message, "code": code}})


def choice(content, finish_reason="stop", **more):
    """A chat's reply, for which 10 tokens were read and 5 written."""
    message = {"role": "assistant", "content": content, **more}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    return Raw(200, {"choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage})


def prompt_of(body):
    return body["messages"][-1]["content"] if "messages" in body else body["prompt"]


class MockApi:
    """Tests change its attributes as they go.

    Attributes:
        answer: From a request's body to its text, a Raw response or HANG_UP. It is not given the probes.
        guard: Likewise for every request, or None to let it pass.
        weights: Decides what the probes are answered with.
        noise: How far the probes' log-probabilities vary. None for a server that gives none.
        entry: What /models lists.
        asked: The bodies that `answer` was given.
    """

    def __init__(self):
        self.answer = lambda body: f"{self.weights} says {prompt_of(body)}"
        self.guard = lambda body: None
        self.weights, self.noise, self.entry, self.extra = "first", 0.0, {"id": "m"}, {}
        self.asked, self.keys, self.paths, self.probes = [], set(), set(), 0
        self._noise = random.Random(0)

    def endpoint(self, name="m", **options):
        return Endpoint(name, **{"base_url": self.url, "retries": 1, **options})

    def respond(self, body):
        if (response := self.guard(body)) is not None:
            return response
        if (prompt := prompt_of(body)) in PROBES:
            return self._probed(body, prompt)
        self.asked.append(body)
        if not isinstance(text := self.answer(body), str):
            return text
        response = choice(text)
        if "prompt" in body:
            response.body["choices"] = [{"text": text, "finish_reason": "stop"}]
        return response

    def _probed(self, body, prompt):
        self.probes += 1
        own = random.Random(f"{self.weights} {prompt}")
        response = choice("The" if body.get("max_tokens") == 1 else f"The {own.random()}")
        if self.noise is not None and body.get("logprobs"):
            top = [{"logprob": -5 * own.random() - self.noise * self._noise.random()} for _ in range(5)]
            response.body["choices"][0]["logprobs"] = {"content": [{"top_logprobs": top}]}
        return Raw(200, {**response.body, "model": body["model"], "created": 2000, **self.extra})


@contextmanager
def mock_api():
    api = MockApi()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send(Raw(200, {"data": [api.entry]}) if "/v1/models" in self.path else error(404))

        def do_POST(self):
            api.keys.add(self.headers["Authorization"])
            api.paths.add(self.path)
            self.send(api.respond(json.loads(self.rfile.read(int(self.headers["Content-Length"])))))

        def send(self, response):
            if response is HANG_UP:
                return
            data = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
            with suppress(OSError):  # The client may have given up.
                self.send_response(response.status)
                for name, value in (("Content-Length", str(len(data))), *response.headers):
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        api.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield api
        finally:
            server.shutdown()
