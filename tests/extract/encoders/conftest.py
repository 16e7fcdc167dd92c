import hashlib
import re
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub.constants
import pytest

from asdpool.encoders.catalog import BUILT_IN
from tests.extract.encoders.tiny import NAMES, write_tiny


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A tiny checkpoint for each built-in neural encoder, by name."""
    folder = tmp_path_factory.mktemp("tiny")
    return {name: write_tiny(name, folder) for name in NAMES}


@pytest.fixture
def no_weights(tmp_path, monkeypatch):
    """A machine without any weights, and offline. Returns the folder where they would be kept."""
    monkeypatch.setenv("ASDPOOL_WEIGHTS", str(tmp_path / "weights"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "weights"


class Handler(BaseHTTPRequestHandler):
    """Serves `server.files` with the headers that the Hugging Face hub sends."""

    def do_HEAD(self):
        self.server.requests.append(self.path)
        content = self.server.files.get(self.path)
        self.send_response(404 if content is None else 200)
        if content is None:
            self.send_header("X-Error-Code", "EntryNotFound")
            content = b""
        pinned = re.search("/resolve/([0-9a-f]{40})/", self.path)
        self.send_header("X-Repo-Commit", pinned[1] if pinned else "a" * 40)
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD()[: self.server.cut])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(no_weights, monkeypatch):
    """A server on loopback, which stands for the hub and for OpenL3's address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.cut = {}, [], None
        server.url = url = f"http://127.0.0.1:{server.server_port}"
        constants, openl3 = huggingface_hub.constants, BUILT_IN["openl3"]
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        local = replace(openl3, weights=replace(openl3.weights, url=f"{url}/openl3"))
        monkeypatch.setitem(BUILT_IN, "openl3", local)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.delenv("HF_HUB_OFFLINE")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
