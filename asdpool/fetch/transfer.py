"""Fetching one file over HTTP, with retries, a size limit, and resuming after a break.

urllib3 retries until a server answers well. Only the resuming of a body is ours: pooch, which
wraps the same request, can neither do that nor wait as long as a server asks.
"""

import os
from contextlib import suppress
from time import sleep, time
from typing import BinaryIO

import requests
from requests.adapters import HTTPAdapter
from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import InvalidHeader, MaxRetryError

import asdpool
from asdpool.common.errors import AsdpoolError, Note, warn
from asdpool.common.progress import progress

FIRST_WAIT, MAX_WAIT = 2.0, 3600.0  # seconds
TIMEOUT = (20.0, 60.0)  # to connect, and of silence
_CHUNK, _MB = 1 << 16, 10**6


class _NotedRetry(Retry):
    """Notes each wait with its cause, and obeys the server's rate limit."""

    def sleep(self, response: BaseHTTPResponse | None = None) -> None:
        last, wait = self.history[-1], max(FIRST_WAIT, self.get_backoff_time())
        cause = _cause(last.error) if last.error else ""
        if response is not None:
            cause = _status_text(response.status, response.reason)
            with suppress(InvalidHeader, KeyError, ValueError, OverflowError):
                asked = self.get_retry_after(response)
                if asked is None and response.status == 429:  # Zenodo's header, a Unix time
                    asked = int(response.headers["X-RateLimit-Reset"]) - time()
                wait = max(wait, asked or 0)
        if wait > MAX_WAIT:
            raise AsdpoolError(f"{cause}, and asks for a wait of {wait / 60:,.0f} minutes")
        path = str(last.url).partition("?")[0]  # a redirect may have added a signature
        warn(Note(f"{path}: {cause}; trying again in {wait:.0f} s", "download"))
        sleep(wait)


_RETRIES = _NotedRetry(
    total=7, status_forcelist={408, 429, *range(500, 600)}, backoff_factor=2, backoff_max=60
)


def fetch(url: str, out: BinaryIO, limit: int, *, is_exact: bool = False) -> None:
    """Add to `out` what it lacks of a file of up to `limit` bytes. An error gives only the cause.

    With `is_exact`, that is the size that the server has stated. Without it the server may never
    have been reached, so a failure to connect is reported within seconds.
    """
    policy = _RETRIES if is_exact else _RETRIES.new(connect=1, other=1)
    stalls, furthest = _RETRIES, out.seek(0, os.SEEK_END)
    with requests.Session() as session:
        # Zenodo refuses clients that go by their library's name.
        session.headers["User-Agent"] = f"asdpool/{asdpool.__version__}"
        session.headers["Accept-Encoding"] = "identity"
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=policy))
        while True:
            with _request(session, url, out) as response:
                try:
                    return _receive(response, out, limit, is_exact, url.rpartition("/")[2])
                except requests.RequestException as error:
                    out.flush()
                    stalls = _RETRIES if out.tell() > furthest else stalls
                    furthest = max(furthest, out.tell())
                    try:
                        stalls = stalls.increment("GET", response.request.path_url, error=error)
                    except MaxRetryError:
                        raise AsdpoolError(f"{_cause(error)} again and again") from error
            stalls.sleep()


def _request(session: requests.Session, url: str, out: BinaryIO) -> requests.Response:
    """An answer whose body follows what `out` holds. `out` is emptied only for a whole new body."""
    try:
        for start in dict.fromkeys((out.tell(), 0)):
            headers = {"Range": f"bytes={start}-"} if start else {}
            response = session.get(url, headers=headers, stream=True, timeout=TIMEOUT)
            if response.status_code == 200:
                out.truncate(out.seek(0))
                return response
            if (
                response.status_code == 206
                and response.headers.get("Content-Range", "").startswith(f"bytes {out.tell()}-")
                and response.headers.get("Content-Encoding", "identity") == "identity"
            ):
                return response
            response.close()
    except requests.exceptions.SSLError as error:
        raise AsdpoolError(
            f"no secure connection ({_cause(error)}), as behind a proxy whose certificate is not "
            "in REQUESTS_CA_BUNDLE"
        ) from error
    except requests.ConnectionError as error:
        raise AsdpoolError(f"cannot be reached ({_cause(error)})") from error
    except requests.RequestException as error:
        raise AsdpoolError(_cause(error)) from error
    raise AsdpoolError(_status_text(response.status_code, response.reason))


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


def _status_text(status: int, reason: str | None) -> str:
    return f"the server answers {status} {reason or ''}".rstrip()[:80]


def _cause(error: BaseException) -> str:
    """The innermost error, which has the plainest words."""
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the connection broke off"
    while not isinstance(error, ValueError) and (inner := error.__cause__ or error.__context__):
        error = inner
    return " ".join(str(getattr(error, "strerror", None) or error).split())[:160]
