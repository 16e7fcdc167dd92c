"""A mirror's password or token is sent to the mirror, and is never printed or stored."""

import base64
import threading
import traceback
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import asdpool
from tests.support import cli, ok

SECRET = "DUMMYPASS"
FORMS = [
    "http://me:{}@{}",
    "HTTP://{}@{}/",
    "http://me:{}@x@{}",
    "http://{1}/{0}",
    "http://{1}?t={0}",
]
MISTYPED = [
    "http://me:{}/x@{}",
    "http://{}:1?x@{}",
    "http://me:{}#@{}",
    "htp://me:{}@{}",
    "me:{}@{}",
]
MISTYPED += ["http://me:{}@{}:x", "http://{1}:x/{0}?{0}"]
CHOICE = ("--machine", "shaker")


@pytest.fixture
def plain(server, tmp_path):
    """A web server with a mirror at its root and below a token, and what it was asked."""
    ok("download", 2023, "--to", tmp_path / "mirror", *CHOICE, "--as-mirror")
    (tmp_path / "mirror" / SECRET).symlink_to(".")
    asked, failures = [], []

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=tmp_path / "mirror")

        def do_GET(self):
            login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
            asked.append(f"{login.decode()} {self.path}")
            if failures and (status := failures.pop(0)):
                return self.send_error(status, asked[-1])
            return super().do_GET()

        def log_message(self, *details):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{running.server_port}", asked, failures
        running.shutdown()


@pytest.mark.parametrize("form", FORMS)
def test_a_secret_reaches_only_the_mirror(form, plain, tmp_path):
    host, asked, failures = plain
    data, mirror = tmp_path / "data", form.format(SECRET, host)
    command = ("download", 2023, "--to", data, *CHOICE, "--mirror", mirror)
    for coming in ([503, 401], [0, 0, 404], [0, 0, 0, 500, 403], []):  # record, labels, archive
        failures[:] = coming
        done = cli(*command)
        assert done.status == 2 * bool(coming)
        assert SECRET not in done.out + done.err
    assert all(SECRET in request for request in asked)
    assert not any(SECRET.encode() in file.read_bytes() for file in data.rglob("*.json"))
    assert (SECRET in ok(*command, "--list").out) == mirror.endswith(f"/{SECRET}")


@pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")
@pytest.mark.parametrize("form", FORMS + MISTYPED)
def test_no_error_or_traceback_holds_it(form, plain, tmp_path, monkeypatch):
    host, _, failures = plain
    failures += [401] * 99
    monkeypatch.setenv("ASDPOOL_MIRROR", form.format(SECRET, host))
    with pytest.raises(asdpool.AsdpoolError) as caught:
        asdpool.download(2023, tmp_path / "data", machines="shaker")
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_reproduce_and_a_repeated_option_do_not_print_it(plain, tmp_path):
    host, asked, failures = plain
    failures += [401] * 99
    mirror = ("--mirror", FORMS[0].format(SECRET, host))
    study = (
        "reproduce",
        "--to",
        tmp_path / "study",
        "--edition",
        2023,
        "--encoder",
        "logmel",
        *CHOICE,
    )
    for done in (cli(*study, *mirror), cli(*study, *mirror, "--mirror", f"{mirror[1]}/other")):
        assert done.status == 2
        assert SECRET not in done.out + done.err
    assert asked
