"""An S3 server on loopback. Import both fixtures: ``from tests.s3 import s3, s3_server``."""

import logging
import os
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

ACCESS_KEY = "dummy-access-key"
SECRET_KEY = "dummy-secret-key"


@dataclass
class Server:
    """moto's S3. `intercept(method, path)` may return a status, or a status and a code, instead."""

    endpoint: str = ""
    intercept: Callable[[str, str], int | tuple[int, str] | None] | None = None
    requests: list[tuple[str, str]] = field(default_factory=list)


@dataclass
class Bucket:
    """An empty bucket. The environment, which child processes inherit, points at its server."""

    name: str
    server: Server
    client: object  # boto3's
    environment: dict[str, str]

    @property
    def url(self):
        return f"s3://{self.name}"

    @property
    def storage_options(self):
        return {"endpoint_url": self.server.endpoint, "key": ACCESS_KEY, "secret": SECRET_KEY}

    def keys(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def read(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def write(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)


@pytest.fixture(scope="session")
def s3_server():
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    state, application = Server(), create_backend_app("s3")
    one_at_a_time = threading.Lock()  # moto's objects are not safe between threads

    def serve(environ, respond):
        request = (environ["REQUEST_METHOD"], environ["PATH_INFO"])
        state.requests.append(request)
        if state.intercept and (status := state.intercept(*request)):
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            status, code = status if isinstance(status, tuple) else (status, "Oops")
            region = [("x-amz-bucket-region", "eu-west-1")] if status == 301 else []
            respond(f"{status} Intercepted", [("Content-Type", "application/xml"), *region])
            if request[0] == "HEAD":
                return []
            # As real servers do, the answer repeats what the request gave away.
            return [f"<Error><Code>{code}</Code><Message>{ACCESS_KEY}</Message></Error>".encode()]
        with one_at_a_time:
            return list(application(environ, respond))

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, serve, threaded=True)
    state.endpoint = f"http://127.0.0.1:{server.server_port}"
    thread = threading.Thread(target=server.serve_forever, daemon=True)
    thread.start()
    yield state
    server.shutdown()
    thread.join()
    server.server_close()


@pytest.fixture
def s3(s3_server, monkeypatch):
    import boto3

    environment = {
        "AWS_ENDPOINT_URL": s3_server.endpoint,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    client = boto3.client(
        "s3",
        endpoint_url=s3_server.endpoint,
        aws_access_key_id=ACCESS_KEY,
        aws_secret_access_key=SECRET_KEY,
        region_name="us-east-1",
    )
    name = f"test-{secrets.token_hex(6)}"
    client.create_bucket(Bucket=name)
    yield Bucket(name, s3_server, client, environment)
    s3_server.intercept = None
    s3_server.requests.clear()
    client.close()
