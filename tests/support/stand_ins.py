"""Loopback servers that speak the protocols of the hub, OpenAI and MediaWiki."""

import hashlib
import json
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch
from urllib.parse import parse_qsl, unquote, urlsplit


class StandIn:
    """`answer` gives a status, a body and headers. `requests` has all that came."""

    def __enter__(self):
        stand_in, self.requests = self, []

        class Handler(BaseHTTPRequestHandler):
            def handle_any(self):
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                self.query = dict(parse_qsl(urlsplit(self.path).query))
                self.route = unquote(urlsplit(self.path).path)
                stand_in.requests.append(self)
                status, body, headers = stand_in.answer(self)
                if not isinstance(body, bytes):
                    body = json.dumps(body).encode()
                    headers = headers | {"Content-Type": "application/json"}
                self.send_response(status)
                for name, value in ({"Content-Length": len(body)} | headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                if self.command != "HEAD":
                    self.wfile.write(body)

            do_GET = do_HEAD = do_POST = do_PUT = handle_any

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, request):
        return 200, {}, {}

    def catch_all(self, monkeypatch):
        """Be the environment's proxy for every host."""
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, self.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)


class Hub(StandIn):
    """One repository, whose revisions are folders. A revision's weights can be made to fail.

    Revisions are branches, but for those in `tags`. `refuse` may give the headers of a 429.
    """

    REPOSITORY = "lab/tiny"
    lists_sizes = True
    tags = ()

    def __init__(self, revisions):
        self.revisions, self.failures, self.on_weights = revisions, Counter(), lambda: None
        self.refuse = lambda request: None

    @contextmanager
    def as_the_hub(self, cache):
        """The hub library of this process speaks to this server, and has its cache there."""
        import huggingface_hub as library

        api = library.HfApi(self.url)
        calls = ("model_info", "list_repo_refs", "hf_hub_download")
        with (
            patch.multiple(library, **{name: getattr(api, name) for name in calls}),
            patch.multiple(library.constants, HF_HUB_CACHE=str(cache), HF_HUB_OFFLINE=False),
        ):
            yield self

    @staticmethod
    def commit_of(revision):
        return hashlib.sha1(revision.encode()).hexdigest()

    def downloads(self):
        by_commit = {self.commit_of(name): name for name in self.revisions}
        asked = (request.route.split("/") for request in self.requests if request.command == "GET")
        return [by_commit[parts[-2]] for parts in asked if parts[-1] == "model.safetensors"]

    def refs(self):
        refs = {"branches": [], "tags": [], "converts": []}
        for name in self.revisions:
            kind, place = ("tags", "tags") if name in self.tags else ("branches", "heads")
            refs[kind].append(
                {"name": name, "ref": f"refs/{place}/{name}", "targetCommit": self.commit_of(name)}
            )
        return refs

    def answer(self, request):
        if (headers := self.refuse(request)) is not None:
            return 429, {}, headers
        if request.route == f"/api/models/{self.REPOSITORY}/refs":
            return 200, self.refs(), {}
        is_lookup = request.route.startswith(f"/api/models/{self.REPOSITORY}/revision/")
        if not is_lookup and not request.route.startswith(f"/{self.REPOSITORY}/resolve/"):
            return 404, {}, {"X-Error-Code": "RepoNotFound"}
        wanted = request.route.split("/")[-1 if is_lookup else -2]
        if not (
            name := next(
                (name for name in self.revisions if wanted in (name, self.commit_of(name))), None
            )
        ):
            return 404, {}, {"X-Error-Code": "RevisionNotFound"}
        folder, commit = self.revisions[name], self.commit_of(name)
        if is_lookup:
            files = [
                {"rfilename": file.name, "size": file.stat().st_size if self.lists_sizes else None}
                for file in folder.iterdir()
            ]
            return 200, {"id": self.REPOSITORY, "sha": commit, "siblings": files}, {}
        content = (folder / request.route.split("/")[-1]).read_bytes()
        if request.command == "GET" and request.route.endswith("model.safetensors"):
            self.on_weights()
            if self.failures[name]:
                self.failures[name] -= 1
                return 500, {}, {}
        return (
            200,
            content,
            {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(content).hexdigest()}"'},
        )


class Chat(StandIn):
    """Chat completions, from a function of the last message. The first `busy` calls get a 429.

    The function gives the reply's text, or a whole choice.
    """

    def __init__(self, reply, key, busy=0):
        self.reply, self.key, self.busy = reply, key, busy

    def answer(self, request):
        if (given := request.headers["Authorization"]) != f"Bearer {self.key}":
            return 401, {"error": {"message": f"Incorrect API key: {given}"}}, {}
        if len(self.requests) <= self.busy:
            return 429, {"error": {"message": "Slow down"}}, {"retry-after-ms": 10}
        return self.complete(json.loads(request.body))

    def complete(self, asked):
        choice = self.reply(asked["messages"][-1]["content"])
        if isinstance(choice, str):
            choice = {"message": {"content": choice}, "finish_reason": "stop"}
        return 200, {"choices": [{"index": 0} | choice]}, {}


class Reasoner(Chat):
    """It spends `thought` tokens before its reply, and takes the parameters of its `server`."""

    def __init__(self, reply, key, server, thought=1000, context=100_000):
        super().__init__(reply, key)
        self.server, self.thought, self.context = server, thought, context

    def complete(self, asked):
        def refusal(message):
            return 400, {"error": {"message": message}}, {}

        if self.server == "openai":
            if "max_tokens" in asked:
                return refusal("'max_tokens' is not supported here; use 'max_completion_tokens'")
            if asked.get("temperature", 1) != 1:
                return refusal("'temperature' can only be 1")
        elif "max_completion_tokens" in asked:
            return refusal("Extra inputs are not permitted")
        limit = asked.get("max_tokens") or asked["max_completion_tokens"]
        if limit > self.context:
            return refusal(f"'max_tokens' is too large for a context length of {self.context}")
        opening, close = {"tags": ("<think>Hm", "</think>\n"), "end tag": ("Hm", "</think>")}.get(
            self.server, ("", "")
        )
        is_whole = limit > self.thought
        text = opening + (close + self.reply(asked["messages"][-1]["content"]) if is_whole else "")
        choice = {"message": {"content": text}, "finish_reason": "stop" if is_whole else "length"}
        return 200, {"choices": [choice]}, {}


class Wiki(StandIn):
    """Pages in turn, seven an answer. It refuses twice first, in MediaWiki's two ways."""

    def __init__(self, pages):
        self.pages = pages

    def answer(self, request):
        if len(self.requests) == 1:
            return 429, {}, {"Retry-After": 0}
        if len(self.requests) == 2:
            return 200, {"error": {"code": "maxlag"}}, {"Retry-After": 0}
        start = int(request.query.get("grncontinue", 0))
        pages = [
            {"title": page["title"], "extract": page["text"]}
            for page in self.pages[start : start + 7]
        ]
        onward = {"continue": {"grncontinue": str(start + 7), "continue": "grncontinue||"}}
        return (
            200,
            {"query": {"pages": pages}} | (onward if start + 7 < len(self.pages) else {}),
            {},
        )
