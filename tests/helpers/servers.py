"""Real HTTP servers on loopback, with a script in place of the language model."""

import json
import random
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.mock_endpoint import answer


def completion(content, finish_reason="stop", model="served-name", **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish_reason}
    usage = {"prompt_tokens": 7, "completion_tokens": 3}
    return 200, {"model": model, "choices": [choice], "usage": usage}


def error(status, message, **headers):
    return status, {"error": {"message": message}}, headers


def prompt_of(body):
    return body["messages"][0]["content"]


def valid_reply(body, high=0):
    if "input" in body:
        vectors = ([rng.random() for _ in range(6)] for rng in map(random.Random, body["input"]))
        return 200, {"data": [{"index": i, "embedding": one} for i, one in enumerate(vectors)]}
    rng = random.Random(f"{prompt_of(body)}/{body.get('seed')}")
    status, reply = completion(answer(body, prompt_of(body), rng, high))
    others = (completion(answer(body, "", rng, high))[1] for _ in range(1, body.get("n", 1)))
    reply["choices"] += [other["choices"][0] for other in others]
    return status, reply


class ScriptedServer(ThreadingHTTPServer):
    """`script(body)` gives `(status, body[, headers])`, or `None` for a valid reply."""

    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script = lambda body: None
        self.files = {"/v1/models": b'{"data": [{"id": "agent"}, {"id": "judge"}]}'}
        self.bodies, self.keys, self.fetched = [], [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.socket.close()

    def refusal(self, path, headers, body):
        """The response to a request that never reaches the model, if this is one."""
        return

    def prompts(self, model):
        """What a model was asked, apart from the preflight checks."""
        asked = [prompt_of(body) for body in self.bodies if body["model"] == model]
        return [prompt for prompt in asked if "connection check" not in prompt]


class AzureServer(ScriptedServer):
    """Azure OpenAI's v1 route as it is documented, with the deployments `agent` and `judge`."""

    KEY = "key-of-the-azure-resource"

    def __init__(self):
        super().__init__()
        self.url = f"http://127.0.0.1:{self.server_port}/openai/v1/"
        # The models that could be deployed, and not the deployments.
        self.files = {"/openai/v1/models": b'{"data": [{"id": "gpt-4o"}]}'}

    def refusal(self, path, headers, body):
        if path not in ("/openai/v1/chat/completions", "/openai/v1/embeddings"):
            return 404, {"error": {"code": "404", "message": "Resource not found"}}
        if headers["api-key"] != self.KEY and f"Bearer {self.KEY}" != headers["Authorization"]:
            return 401, {"error": {"code": "401", "message": "Invalid subscription key"}}
        if body["model"] not in ("agent", "judge"):
            return 404, {"error": {"code": "DeploymentNotFound", "message": "No such deployment"}}
        return None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.fetched.append(self.path)
        data = self.server.files.get(self.path)
        self.respond(404 if data is None else 200, data or b"")

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.keys.append(self.headers["Authorization"])
        refusal = self.server.refusal(self.path, self.headers, body)
        self.respond(*(refusal or self.server.script(body) or valid_reply(body)))

    def respond(self, status, body, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **(headers or {})}.items():
                self.send_header(name.replace("_", "-"), value)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass
