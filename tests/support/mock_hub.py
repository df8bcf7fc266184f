"""A Hugging Face hub on loopback, with a second host that stores the weights, and faults on demand."""

import hashlib
import json
import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


def is_large(name):
    return name.endswith((".safetensors", ".bin"))


def git_object_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def etag_of(name, content):
    return hashlib.sha256(content).hexdigest() if is_large(name) else git_object_id(content)


@contextmanager
def refusing_address():
    """An address on loopback that is ours and that nothing listens on."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@dataclass
class Request:
    host: str  # "hub" or "storage"
    method: str
    target: str
    headers: dict

    @property
    def file(self):
        return unquote(urlsplit(self.target).path.rpartition("/")[2])


@dataclass
class Answer:
    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    cut_at: int | None = None  # the connection ends after this many bytes of the body
    hang: bool = False  # at the cut, it stays open instead


def error(status, code):
    return Answer(status, {"X-Error-Code": code})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        hub = self.server.hub
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.server.role, self.command, self.path, headers)
        hub.requests.append(request)
        answer = hub.answer(request)
        answer = hub.tamper(request, answer) or answer
        self.send_response(answer.status)
        for name, value in {"Content-Length": len(answer.body), **answer.headers}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(answer.body[: answer.cut_at])
        if answer.hang:
            hub.closing.wait()
        self.close_connection = answer.cut_at is not None

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


class MockHub:
    def __init__(self, tls=None):
        self.commits = {}  # (model, commit) -> {file: content}
        self.references = {}  # (model, branch) -> commit
        self.renamed = {}
        self.gated = set()
        self.private = set()
        self.token = "hf_mockTokenOfTheTests"
        self.requests = []
        # May change the answer to a request, or return another.
        self.tamper = lambda request, answer: None
        self.closing = threading.Event()
        self.servers = []
        self.url = self.start("hub", tls)
        self.storage_url = self.start("storage", tls)

    def start(self, role, tls):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, server.role = self, role
        server.handle_error = lambda *arguments: None
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.servers.append(server)
        return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"

    def __enter__(self):
        return self

    def __exit__(self, *arguments):
        self.closing.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def publish(self, model, files, branch="main"):
        """Adds a commit with exactly these files, and returns it."""
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[model, commit] = files
        self.references[model, branch] = commit
        return commit

    def downloads(self):
        """The requests for a file's content that reached the host that has it."""
        gets = [request for request in self.requests if request.method == "GET"]
        return [request for request in gets if is_large(request.file) == (request.host == "storage")]

    def answer(self, request):
        path = urlsplit(request.target).path
        if request.host == "storage":
            _, owner, name, commit, _ = path.split("/")
            return self.content(request, self.commits[f"{owner}/{name}", commit][request.file])
        verb = next(verb for verb in ("/resolve/", "/revision/", "/tree/") if verb in path)
        model, _, rest = path.removeprefix("/api/models").removeprefix("/").partition(verb)
        revision, _, name = map(unquote, rest.partition("/"))
        if model in self.renamed:
            return Answer(307, {"Location": path.replace(model, self.renamed[model], 1)})
        commit = self.references.get((model, revision), revision)
        if refusal := self.refusal(request, model, commit):
            return refusal
        files = self.commits[model, commit]
        if verb == "/revision/":
            return Answer(200, body=json.dumps({"id": model, "sha": commit}).encode())
        if verb == "/tree/":
            entries = [
                {"type": "file", "path": name, "size": len(content), "oid": git_object_id(content)}
                for name, content in files.items()
            ]
            return Answer(200, body=json.dumps(entries).encode())
        return self.file(request, model, commit, name)

    def refusal(self, request, model, commit):
        credentials = request.headers.get("authorization")
        if credentials not in (None, f"Bearer {self.token}"):
            return Answer(401, {"X-Error-Message": "Invalid credentials in Authorization header"})
        if all(model != known for known, _ in self.commits) or (model in self.private and not credentials):
            return error(404, "RepoNotFound") if credentials else Answer(401)
        if model in self.gated and not credentials:
            return error(401, "GatedRepo")
        return None if (model, commit) in self.commits else error(404, "RevisionNotFound")

    def file(self, request, model, commit, name):
        content = self.commits[model, commit].get(name)
        if content is None:
            answer = error(404, "EntryNotFound")
        elif is_large(name):
            location = f"{self.storage_url}/{model}/{commit}/{name}?signature=secret"
            description = {"X-Linked-Etag": f'"{etag_of(name, content)}"', "X-Linked-Size": len(content)}
            answer = Answer(302, {"Location": location, **description}, b"Found")
        else:
            answer = self.content(request, content)
            answer.headers["ETag"] = f'"{etag_of(name, content)}"'
        answer.headers["X-Repo-Commit"] = commit
        return answer

    @staticmethod
    def content(request, content):
        if "range" not in request.headers:
            return Answer(200, body=content)
        start = int(request.headers["range"].removeprefix("bytes=").removesuffix("-"))
        if start >= len(content):
            return Answer(416)
        return Answer(
            206, {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"}, content[start:]
        )
