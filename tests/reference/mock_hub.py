"""A Hub on loopback that serves one model, with its large files behind a redirect."""

import hashlib
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

MODEL = "owner/model"

Request = namedtuple("Request", "method name headers")


class Server(ThreadingHTTPServer):
    def __init__(self, host, answer, tls):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                name = unquote(self.path.rpartition("/")[2])
                self.server.requests.append(Request(self.command, name, self.headers))
                status, headers, body = answer(self)
                self.send_response(status)
                for header, value in ({"Content-Length": len(body)} | headers).items():
                    self.send_header(header, str(value))
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(body)

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.requests = []
        self.url = f"{'https' if tls else 'http'}://{host}:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class MockHub:
    def __init__(self, files, tls=None):
        self.files = files
        self.commit = "a" * 40
        self.token = None  # If set, the model is gated.
        self.headers = {}  # These replace the usual ones.
        self.faults = []  # One for each coming download of a large file.
        self.hub = Server("127.0.0.1", self.resolve, tls)
        self.storage = Server("localhost", self.serve_large_file, tls)

    def stop(self):
        self.hub.stop()
        self.storage.stop()

    def downloads(self):
        """The files asked for since the last call."""
        names = {request.name for request in self.hub.requests if request.method == "GET"}
        self.hub.requests.clear()
        return names

    def etag(self, name):
        body = self.files[name]
        if name.endswith(".safetensors"):
            return hashlib.sha256(body).hexdigest()
        return hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest()

    def resolve(self, request):
        model, _, rest = request.path.removeprefix("/cache").partition("/resolve/")
        revision, _, name = map(unquote, rest.partition("/"))
        if model != f"/{MODEL}":
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        if self.token and request.headers["Authorization"] != f"Bearer {self.token}":
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        if revision not in ("main", "refs/pr/1", self.commit):
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        headers = {"X-Repo-Commit": self.commit}
        if name not in self.files:
            return 404, headers | {"X-Error-Code": "EntryNotFound"}, b""
        etag = f'"{self.etag(name)}"'
        if request.path.startswith("/cache"):
            return 200, headers | {"ETag": etag} | self.headers, self.files[name]
        headers |= {"X-Linked-ETag": etag, "Location": f"/cache{request.path}"}
        if name.endswith(".safetensors"):
            headers["X-Linked-Size"] = len(self.files[name])
            headers["Location"] = f"{self.storage.url}/{name}"
        return 307, headers | self.headers, b"Redirecting"

    def serve_large_file(self, request):
        body = self.files[unquote(request.path[1:])]
        fault = self.faults.pop(0) if self.faults else None
        if isinstance(fault, int):
            return fault, {}, b"Not now"
        status = 200
        if request.headers["Range"] and fault != "ignore range":
            status, body = 206, body[int(request.headers["Range"][len("bytes=") : -1]) :]
        if fault == "cut":
            return status, {"Content-Length": len(body)}, body[:1000]
        return status, {}, body[::-1] if fault == "garble" else body
