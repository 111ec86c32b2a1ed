"""A web server on loopback that can ask for a password, serve ranges, and fail on demand."""

import re
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path


class Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        fault = self.server.fault(self)
        path = Path(self.translate_path(self.path))
        if fault == "reset":
            return None
        if isinstance(fault, int) or not path.is_file():
            return self.send_error(fault or 404)
        content = path.read_bytes()
        asked = self.server.ranges and re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        content = content[int(asked[1]) : int(asked[2]) + 1] if asked else content
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", len(content))
        self.send_header("Last-Modified", path.stat().st_mtime_ns)
        self.end_headers()
        return BytesIO(content[: len(content) // 2] if fault == "cut" else content)

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    """Serve a folder. `server.fault(request)` may return a status, "reset" or "cut"."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.fault, server.ranges, server.handle_error = lambda _: None, True, lambda *_: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
