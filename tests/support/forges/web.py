"""A small HTTP server on loopback, which hands each request to a function."""

import gzip
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    method: str
    target: str
    headers: object
    data: bytes


@contextmanager
def serving(answer):
    """`answer` gives a status, headers and bytes, or None to hang up. Yields the base URL."""

    class Handler(BaseHTTPRequestHandler):
        def handle_any(self):
            data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            data = gzip.decompress(data) if self.headers["Content-Encoding"] == "gzip" else data
            if reply := answer(Request(self.command, self.path, self.headers, data)):
                status, headers, body = reply
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(body)}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

        do_GET = do_POST = do_PATCH = do_PUT = handle_any

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
