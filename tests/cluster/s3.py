"""A local S3 server that can be told to fail."""

import os
import re
import threading
from contextlib import contextmanager
from importlib.util import find_spec
from unittest import mock
from urllib.parse import urlsplit

from tests.support import unavailable

KEY, SECRET, TOKEN = "DUMMYACCESSKEY4TESTS", "dummy-secret-7f3a9c", "dummy-token-51be02"
STATUS = {"SlowDown": 503, "InternalError": 500, "AccessDenied": 403}


class Server:
    """Passes requests to moto, and notes their paths and the keys that signed them."""

    def __init__(self, moto):
        self._moto, self._lock = moto, threading.Lock()
        self.endpoint, self.signed = "", set()
        self.fail({})

    def fail(self, errors):
        """Answer each (method, end of a path) with its errors in turn, and then properly.

        An error is a key of `STATUS`, or "cut" for a response that breaks off half way.
        """
        self.errors = {request: list(queue) for request, queue in errors.items()}
        self.paths = []

    def __call__(self, environ, start_response):
        with self._lock:  # moto's conditional writes are not atomic.
            self.paths.append(environ["PATH_INFO"])
            signature = environ.get("HTTP_AUTHORIZATION", "")
            keys = re.findall(r"Credential=(\w+)", signature)
            self.signed.update((key, environ["PATH_INFO"]) for key in keys)
            error = self._next_error(environ["REQUEST_METHOD"], environ["PATH_INFO"])
            if error in STATUS:
                start_response(f"{STATUS[error]} {error}", [("Content-Type", "application/xml")])
                return [f"<Error><Code>{error}</Code><Message>{error}</Message></Error>".encode()]
            body = b"".join(self._moto(environ, start_response))
            return [body[: len(body) // 2] if error else body]

    def _next_error(self, method, path):
        for (wanted, ending), queue in self.errors.items():
            if queue and method == wanted and path.endswith(ending):
                return queue.pop(0)
        return None


def environment_for(endpoint):
    """Return an environment in which every S3 client talks to this endpoint alone."""
    return {name: value for name, value in os.environ.items() if name[:4] != "AWS_"} | {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_SESSION_TOKEN": TOKEN,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": urlsplit(endpoint).hostname,
    }


@contextmanager
def running_s3():
    """Yield a server, with the environment set so that every S3 client talks to it alone."""
    if not all(map(find_spec, ("moto", "flask", "s3fs"))):
        unavailable("the S3 server is not installed: moto[server] and s3fs")
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    server = Server(create_backend_app("s3"))
    http = make_server("127.0.0.1", 0, server, threaded=True)
    server.endpoint = f"http://127.0.0.1:{http.port}"
    threading.Thread(target=http.serve_forever, daemon=True).start()
    try:
        with mock.patch.dict(os.environ, environment_for(server.endpoint), clear=True):
            yield server
    finally:
        http.shutdown()
        http.server_close()
