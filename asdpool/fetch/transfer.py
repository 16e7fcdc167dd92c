"""Fetching one file over HTTP, with retries, a size limit, and resuming after a break.

pooch, which wraps the same request, can neither resume nor wait as long as a server asks.
"""

import os
from contextlib import suppress
from time import sleep, time
from typing import BinaryIO

import requests
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

import asdpool
from asdpool.common.errors import AsdpoolError, Note, warn
from asdpool.common.progress import progress

ATTEMPTS = 8  # in a row that bring nothing
MAX_WAIT = 3600.0  # seconds
TIMEOUT = (20.0, 60.0)  # to connect, and of silence
_PASSING = {408, 429, *range(500, 600)}
_CHUNK, _MB = 1 << 16, 10**6
# Zenodo refuses clients that go by their library's name.
_HEADERS = {"User-Agent": f"asdpool/{asdpool.__version__}", "Accept-Encoding": "identity"}


def fetch(url: str, out: BinaryIO, limit: int, *, is_exact: bool = False) -> None:
    """Add to `out` what it lacks of a file of up to `limit` bytes. Errors never quote `url`.

    With `is_exact`, that is the size that the server has stated. Without it the server may never
    have been reached, so a failure to connect is reported within seconds.
    """
    name, failures, furthest = url.partition("?")[0].rpartition("/")[2], 0, out.seek(0, os.SEEK_END)
    while True:
        try:
            with _request(url, out) as response:
                return _receive(response, out, limit, is_exact, name)
        except requests.RequestException as error:
            failures = 1 if out.tell() > furthest else failures + 1
            furthest, (cause, most, asked) = max(furthest, out.tell()), _judge(error, is_exact)
        if failures >= most or asked > MAX_WAIT:
            wait = f", and asks for a wait of {asked / 60:,.0f} minutes"
            raise AsdpoolError(cause + wait * (asked > MAX_WAIT))
        out.flush()
        pause = max(asked, min(2**failures, 60))
        warn(Note(f"{name}: {cause}; trying again in {pause:.0f} s", "download"))
        sleep(pause)


def _request(url: str, out: BinaryIO) -> requests.Response:
    """An answer whose body follows what `out` holds. `out` is emptied only for a whole new body."""
    for start in dict.fromkeys((out.tell(), 0)):
        headers = _HEADERS | ({"Range": f"bytes={start}-"} if start else {})
        response = requests.get(url, headers=headers, stream=True, timeout=TIMEOUT)
        is_plain = response.headers.get("Content-Encoding", "identity") == "identity"
        goes_on = response.headers.get("Content-Range", "").startswith(f"bytes {out.tell()}-")
        if response.status_code == 200:
            out.truncate(out.seek(0))
        if response.status_code == 200 or (response.status_code == 206 and goes_on and is_plain):
            return response
        response.close()
        if response.status_code in _PASSING:
            break
    raise requests.HTTPError(response=response)


def _receive(
    response: requests.Response, out: BinaryIO, limit: int, is_exact: bool, name: str
) -> None:
    length = response.raw.length_remaining
    total = limit if is_exact else out.tell() + length if length else 0
    with progress(f"{name}, MB", total // _MB or None) as advance:
        shown = 0
        for chunk in response.iter_content(_CHUNK):
            if out.tell() + len(chunk) > limit:
                out.truncate(out.seek(0))
                raise AsdpoolError(f"the file is over the {limit:,} bytes that it may have")
            out.write(chunk)
            advance(out.tell() // _MB - shown)
            shown = out.tell() // _MB
    if is_exact and length is None and out.tell() < limit:  # nothing else shows that it was cut
        raise requests.exceptions.ChunkedEncodingError


def _judge(error: requests.RequestException, is_reached: bool) -> tuple[str, int, float]:
    """The cause in words, how many attempts it is worth, and the wait that the server asks for."""
    if isinstance(error, requests.HTTPError) and (response := error.response) is not None:
        status, headers, asked = response.status_code, response.headers, 0.0
        with suppress(InvalidHeader, KeyError, ValueError, OverflowError):
            if "Retry-After" in headers:
                asked = Retry().parse_retry_after(headers["Retry-After"])
            elif status == 429:
                asked = int(headers["X-RateLimit-Reset"]) - time()  # Zenodo's header, a Unix time
        return f"the server answers {status}", ATTEMPTS if status in _PASSING else 1, asked
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the connection broke off", ATTEMPTS, 0.0
    if isinstance(error, ValueError):  # its text quotes the address
        return "its address, or that of a proxy or a redirect, is not valid", 1, 0.0
    inner: BaseException = error  # the innermost has the plainest words
    while not isinstance(inner, ValueError) and (deeper := inner.__cause__ or inner.__context__):
        inner = deeper
    cause = " ".join(str(getattr(inner, "strerror", None) or inner).split())[:160]
    if isinstance(error, requests.exceptions.SSLError):
        cause += ", as behind a proxy whose certificate is not in REQUESTS_CA_BUNDLE"
    is_waited_for = is_reached or isinstance(error, requests.ReadTimeout)
    return f"cannot be reached ({cause})", ATTEMPTS if is_waited_for else 2, 0.0
