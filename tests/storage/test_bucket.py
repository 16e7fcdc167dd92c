"""What is particular to object stores."""

import itertools
import logging
import re
import socket
import traceback

import numpy as np
import pytest

from asdpool.common.errors import AsdpoolError
from asdpool.storage import cache_exists, frames, open_cache, open_writer, repair
from asdpool.storage.containers import bucket
from asdpool.storage.containers.base import HEADER_KEY
from asdpool.storage.location import locate
from tests.s3 import ACCESS_KEY, SECRET_KEY
from tests.storage.support import (
    NAMES,
    PROVENANCE,
    assert_holds,
    fill,
    forget,
    frames_of,
    run_python,
)


@pytest.fixture
def url(s3, monkeypatch):
    monkeypatch.setattr("botocore.retryhandler.delay_exponential", lambda *_, **__: 0)
    return f"{s3.url}/cache.zarr"


def chunks(s3):
    return [key for key in s3.keys() if key.endswith("c.0.0.0")]  # noqa: SIM118


def test_another_process_reads_it_and_exits_quietly(url):
    fill(url)
    assert run_python("assert_holds(sys.argv[1] + '/'); print('read')", url) == "read\n"


def test_a_bucket_may_be_the_cache_and_options_beat_the_environment(s3, monkeypatch):
    fill(s3.url, NAMES[:2])
    with socket.create_server(("127.0.0.1", 0)) as unused:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{unused.getsockname()[1]}")
        assert len(open_cache(s3.url, storage_options=s3.storage_options)) == 2


def test_damage_is_named_and_repaired(s3, url):
    fill(url)
    missing, short, flipped = chunks(s3)
    s3.delete(missing)
    s3.write(short, s3.read(short)[: frames_of(NAMES[4]).nbytes])
    s3.write(flipped, b"x" + s3.read(flipped)[1:])
    s3.write(missing.replace("parts/", "log/").replace("/c.0.0.0", ".json"), b"")
    forget()
    lost = NAMES[:4] + NAMES[5:9]
    assert [each.path for each in open_cache(url).verify() if each.is_clip] == lost
    assert fill(url) == lost
    assert_holds(url)


def test_foreign_objects_are_left_alone(s3, url):
    s3.write("cache.zarr/notes.txt", b"mine")
    s3.write("file", b"mine")
    for place in (url, f"{s3.url}/file"):
        with pytest.raises(AsdpoolError, match="not an asdpool cache"):
            fill(place)
    assert len(s3.keys()) == 2
    s3.write("empty/", b"")  # the folder marker that consoles make
    assert fill(f"{s3.url}/empty", NAMES[:1]) == NAMES[:1]


def test_the_first_header_wins(s3, url):
    objects = locate(url).objects
    for text in (b"first", b"second"):
        objects.put(HEADER_KEY, [text], overwrite=False)
    assert s3.read(f"cache.zarr/{HEADER_KEY}") == b"first"


@pytest.mark.parametrize("answer", [(409, "ConditionalRequestConflict"), (501, "NotImplemented")])
def test_a_creation_that_the_store_puts_off_is_made_and_overwrites_nothing(s3, url, answer):
    objects = locate(url).objects
    for text in (b"first", b"second"):
        answers = iter([answer])
        s3.server.intercept = lambda method, path, due=answers: method == "PUT" and next(due, None)
        objects.put(HEADER_KEY, [text], overwrite=False)
        assert s3.read(f"cache.zarr/{HEADER_KEY}") == b"first"


def test_passing_errors_are_retried(s3, url):
    statuses = itertools.cycle([None, 503, None, None, 500, None, None, None, 429, None, None])
    s3.server.intercept = lambda method, path: next(statuses)
    fill(url, NAMES[:5])
    assert_holds(url, NAMES[:5])


def test_a_lasting_error_is_not_taken_for_damage(s3, url):
    fill(url, NAMES[:2])
    with open_cache(url) as cache:
        view = cache.view([0])
        s3.server.intercept = lambda method, path: 500
        for action in (cache.verify, lambda: view[0]):
            with pytest.raises(AsdpoolError, match="answered 500"):
                action()
        s3.server.intercept = None
        assert np.array_equal(view[0], frames_of(NAMES[0]))


def test_a_failed_commit_leaves_only_what_is_tidied_later(s3, url, monkeypatch):
    fill(url, NAMES[:1])

    def refuse_the_record(method, path):
        return 403 if method == "PUT" and re.search(r"/0+4-.*/zarr.json", path) else None

    s3.server.intercept = refuse_the_record
    with pytest.raises(AsdpoolError, match="answered 403"):
        fill(url, NAMES[:2])
    s3.server.intercept = None
    assert fill(url, NAMES[:2]) == NAMES[1:2]
    assert len(chunks(s3)) == 3
    monkeypatch.setattr(repair, "ABANDONED_SECONDS", -60)
    fill(url, NAMES[:2])
    assert len(chunks(s3)) == 2
    assert_holds(url, NAMES[:2])


def test_neighbours_share_a_request_and_later_blocks_are_fetched_ahead(s3, url):
    fill(url)
    view = open_cache(url).view(range(12))
    s3.server.requests.clear()
    view[0]
    assert view._prefetcher._request.cache_info().currsize == 3
    assert len(list(view)) == 12
    assert len(s3.server.requests) == 3


def test_prefetching_keeps_to_its_budget(url, monkeypatch):
    fill(url)
    for name, size in {"BLOCK_BYTES": 1, "AHEAD_BYTES": 600, "KEPT_BYTES": 1200}.items():
        monkeypatch.setattr(frames, name, size)
    view = open_cache(url).view(range(12))
    for name, clip in zip(NAMES, view, strict=True):
        assert np.array_equal(clip, frames_of(name))
    largest = max(frames_of(name).nbytes for name in NAMES)
    assert 0 < view._prefetcher._request.cache_info().currsize * largest <= 1200


def test_a_missing_bucket(url):
    for action in (open_cache, cache_exists, fill):
        with pytest.raises(AsdpoolError, match=r"no-such-bucket.*NoSuchBucket"):
            action("s3://no-such-bucket/cache.zarr")


@pytest.mark.parametrize("listens", [False, True])
def test_an_endpoint_that_refuses_or_never_answers(url, monkeypatch, listens):
    monkeypatch.setattr(bucket, "FIRST_CONTACT_SECONDS", 0.5)
    with socket.socket() as endpoint:
        endpoint.bind(("127.0.0.1", 0))
        if listens:
            endpoint.listen()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{endpoint.getsockname()[1]}")
        with pytest.raises(AsdpoolError, match=r"cannot be used.*endpoint"):
            open_cache(url)


def test_missing_credentials(url, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(AsdpoolError, match=r"NoCredentials.*AWS_PROFILE"):
        open_cache(url)


def test_credentials_reach_no_cache_message_or_log(s3, url, caplog):
    caplog.set_level(logging.INFO)
    open_writer(url, PROVENANCE, storage_options=s3.storage_options).close()
    fill(url, NAMES[:1])
    texts = [repr(open_cache(url)), *(repr(s3.read(key)) for key in s3.keys())]  # noqa: SIM118
    s3.server.intercept = lambda method, path: 403
    for place in (url, f"s3://{ACCESS_KEY}:{SECRET_KEY}@{s3.name}/x", f"{url}?key={SECRET_KEY}"):
        with pytest.raises(AsdpoolError, match="credentials") as caught:
            open_cache(place)
        texts += traceback.format_exception(caught.value)
    text = "".join(texts) + caplog.text
    assert (ACCESS_KEY in text, SECRET_KEY in text) == (False, False)


def test_a_missing_credential_helper_is_not_a_missing_object(s3, url, monkeypatch, tmp_path):
    (tmp_path / "config").write_text(f"[default]\ncredential_process = {tmp_path}/no-helper\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    for action in (fill, open_cache, cache_exists, lambda url: locate(url).objects.delete("x")):
        with pytest.raises(AsdpoolError, match=r"no-helper.*credentials"):
            action(url)


@pytest.mark.parametrize("code", ["NoSuchKey", "NoSuchUpload", "Oops"])
@pytest.mark.parametrize("name", ["header.json", "c.0.0.0"])
def test_a_write_that_is_not_found_has_failed(s3, url, name, code):
    s3.server.intercept = lambda method, path: method == "PUT" and name in path and (404, code)
    with pytest.raises(AsdpoolError, match=f"answered 404 {code}; check"):
        fill(url)


@pytest.mark.parametrize(
    ("answer", "remedy"),
    [
        ((400, "ExpiredToken"), "credentials"),
        ((403, "ExpiredToken"), "credentials"),
        ((301, "PermanentRedirect"), "AWS_DEFAULT_REGION"),
        ((400, "AuthorizationHeaderMalformed"), "AWS_DEFAULT_REGION"),
        ((403, "RequestTimeTooSkewed"), "clock"),
        ((400, "InvalidRequest"), "AWS_ENDPOINT_URL"),
    ],
)
def test_what_waiting_cannot_mend_is_named_with_its_remedy(s3, url, answer, remedy):
    s3.server.intercept = lambda method, path: answer
    with pytest.raises(AsdpoolError, match=f"answered {answer[0]} {answer[1]}; check .*{remedy}"):
        fill(url)
