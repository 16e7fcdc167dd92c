"""Objects on S3, through Zarr's FsspecStore and s3fs."""

import asyncio
import atexit
import os
import random
import re
import threading
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from asdpool.common.errors import AsdpoolError, import_extra
from asdpool.storage.containers.objects import Bytes, Objects

T = TypeVar("T")

# Seconds between attempts. A store that has never answered is most likely misnamed, so it gets
# little patience. One that has answered is given about a minute to come back.
FIRST_PAUSES: Sequence[float] = (0.2, 0.6)
PAUSES: Sequence[float] = (0.1, 0.3, 1, 2, 4, 8, 16, 30)
FIRST_CONTACT_SECONDS = 10.0
CONNECT_SECONDS = 5
READ_SECONDS = 60

_URL = re.compile(r"(?i:s3)://([A-Za-z0-9][A-Za-z0-9._-]*)(/[^?#]*)?")
_PASSING_CODES = {"RequestTimeout", "ConditionalRequestConflict", "OperationAborted", "BadDigest"}
_EXPIRED_CODES = {"ExpiredToken", "ExpiredTokenException", "InvalidToken", "TokenRefreshRequired"}
_REGION_CODES = {
    "AuthorizationHeaderMalformed",
    "IllegalLocationConstraintException",
    "InvalidRegion",
}
_CREDENTIALS = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
_SETTINGS = "the endpoint, the region, the credentials and the storage options"

_filesystems: dict[str, Any] = {}
_filesystems_lock = threading.Lock()


class Bucket(Objects):
    """The objects under an ``s3://bucket/prefix`` URL.

    Messages quote error codes, never the text of another library's error or of the server's
    answer, since those can repeat keys and signatures.
    """

    remote = True

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        match = _URL.fullmatch(url)
        steps = [step for step in (match[2] or "").split("/") if step] if match else []
        # The URL is not repeated: what is wrong with it may be that it holds a password.
        if match is None or {".", ".."} & set(steps):
            raise AsdpoolError(
                "a cache's URL has the form s3://bucket/path, without credentials or a query; "
                f"for credentials, {_CREDENTIALS}"
            )
        self._bucket = match[1]
        self._path = "/".join([self._bucket, *steps])
        self.url = f"s3://{self._path}"
        self._has_answered, self._options = False, options
        try:
            self._filesystem = _filesystem(options)
        except (TypeError, AttributeError):
            raise AsdpoolError(f"{self.url}: s3fs does not accept these storage options") from None

        from zarr.core.buffer import default_buffer_prototype
        from zarr.storage import FsspecStore

        self._prototype = default_buffer_prototype()
        # With no exception allowed, a missing bucket can be told from a missing object.
        self._store = FsspecStore(self._filesystem, path=self._path, allowed_exceptions=())

    def _call(
        self,
        request: Callable[[], Awaitable[T]],
        *,
        expected: Sequence[str] = (),
        writes: bool = False,
    ) -> T | None:
        """The result of `request`, tried again after passing errors.

        None: the answer was an `expected` code or, unless the request `writes`, "no such object".
        """
        pauses = iter(PAUSES if self._has_answered else FIRST_PAUSES)
        deadline = None if self._has_answered else time.monotonic() + FIRST_CONTACT_SECONDS
        while True:
            try:
                result = _wait(request(), None if deadline is None else deadline - time.monotonic())
            except Exception as error:
                code, status = _answer(error)
                if code in expected or (not writes and _is_missing(error, code, status)):
                    self._has_answered = True
                    return None
                pause = next(pauses, None) if _is_passing(error, code, status) else None
                if pause is None or (deadline is not None and time.monotonic() + pause > deadline):
                    failure = self._explain(error, code, status)
                    break
                time.sleep(pause * random.uniform(0.5, 1))  # so that workers don't retry in step
            else:
                self._has_answered = True
                return result
        raise AsdpoolError(f"{self.url}: {failure}")  # out here, the original error isn't attached

    def _explain(self, error: Exception, code: str, status: int) -> str:
        kind = type(error).__name__
        if code == "NoSuchBucket":
            return f"the bucket {self._bucket} does not exist; create it, or check the endpoint"
        if code in _EXPIRED_CODES or (kind == "RuntimeError" and "still expired" in str(error)):
            return (
                "the credentials have expired or are invalid; renew them and run the command again"
            )
        if code in _REGION_CODES or 300 <= status < 400:
            return (
                f"the bucket {self._bucket} is in another region ({code}); set AWS_DEFAULT_REGION "
                "to its region, and check the endpoint (AWS_ENDPOINT_URL)"
            )
        if code == "RequestTimeTooSkewed":
            return "this machine's clock differs too much from the object store's; set it right"
        if isinstance(error, OSError) and error.filename and not status:
            return (
                f"the credentials need {error.filename}, which cannot be used ({error.strerror}); "
                "check credential_process and the files that the AWS settings name"
            )
        if any(word in kind for word in ("Credential", "Profile", "Token", "SSO")):
            return f"no usable credentials were found ({kind}); {_CREDENTIALS}"
        if status in (401, 403):
            return f"access was refused ({code}); check the credentials and their permissions"
        if status:
            passing = _is_passing(error, code, status)
            remedy = "run the command again later" if passing else f"check {_SETTINGS}"
            return f"the object store answered {status} {code}; {remedy}"
        if _is_passing(error, code, status):
            return (
                f"the object store cannot be reached ({kind}); "
                "check the network and the endpoint (AWS_ENDPOINT_URL)"
            )
        return f"the request failed ({kind}); check {_SETTINGS}"

    def get(self, key: str, limit: int) -> bytes | None:
        data = self.read(key, 0, limit + 1)
        return None if data is None else data.tobytes() if len(data) <= limit else b""

    def read(self, key: str, offset: int, size: int) -> Bytes | None:
        from zarr.abc.store import RangeByteRequest

        async def request() -> Bytes:
            span = RangeByteRequest(offset, offset + size)
            try:
                buffer = await self._store.get(key, self._prototype, span)
            except OSError as error:
                if _answer(error)[1] != 416:  # the object ends before the range starts
                    raise
                buffer = None
            return np.frombuffer(b"" if buffer is None else buffer.as_numpy_array(), np.uint8)

        return self._call(request)

    def put(self, key: str, pieces: Sequence[Any], *, overwrite: bool = True) -> None:
        data = b"".join(pieces)
        if overwrite:
            buffer = self._prototype.buffer.from_bytes(data)
            self._call(lambda: self._store.set(key, buffer), writes=True)
            return
        # FsspecStore.set_if_not_exists looks and then writes, which lets both racers through.
        self._call(
            lambda: self._filesystem._pipe_file(f"{self._path}/{key}", data, mode="create"),
            expected=("PreconditionFailed", "NotImplemented"),
            writes=True,
        )
        if self.get(key, 0) is None:  # the store has no conditional writes
            self.put(key, [data])

    def below(self, prefix: str) -> "Bucket":
        inner = Bucket(f"{self.url}/{prefix}", self._options)
        inner._has_answered = self._has_answered
        return inner

    def names(self, prefix: str) -> list[str]:
        # FsspecStore.list_dir mangles the names that begin as the store's path does.
        folder = f"{self._path}/{prefix}".rstrip("/")
        found = self._call(lambda: self._filesystem._ls(folder, detail=False)) or []
        # The folder marker that consoles make has no name, and an object in its place has one.
        return list(filter(None, (path.rpartition("/")[2] for path in found)))

    def delete(self, key: str) -> None:
        # FsspecStore.delete takes any FileNotFoundError for success.
        self._call(lambda: self._filesystem._rm_file(f"{self._path}/{key}"))

    def age(self, key: str) -> float:
        details = self._call(lambda: self._filesystem._info(f"{self._path}/{key}")) or {}
        written = details.get("LastModified")
        return time.time() - float(written.timestamp()) if written else 0.0


def _answer(error: BaseException) -> tuple[str, int]:
    """The error code and HTTP status that the server sent; ("", 0) if it sent none."""
    response = getattr(error.__cause__, "response", None) or getattr(error, "response", None)
    if not isinstance(response, dict):
        return "", 0
    code = str(response.get("Error", {}).get("Code", ""))
    status = int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
    return code if re.fullmatch(r"\w{1,60}", code) else "", status


def _is_missing(error: Exception, code: str, status: int) -> bool:
    """Whether the store lacks the object. An error with an errno is about a local file."""
    if status:
        return status == 404 and code != "NoSuchBucket"
    return isinstance(error, FileNotFoundError) and error.errno is None


def _is_passing(error: Exception, code: str, status: int) -> bool:
    from botocore.exceptions import ConnectionError as NoConnectionError
    from s3fs.core import S3_RETRYABLE_ERRORS

    if status:
        return (status >= 500 and status != 501) or status in (408, 429) or code in _PASSING_CODES
    broken = (NoConnectionError, ConnectionError, TimeoutError, *S3_RETRYABLE_ERRORS)
    return isinstance(error, broken) or type(error).__module__.startswith("aiohttp")


def _wait(request: Awaitable[T], seconds: float | None) -> T:
    from fsspec.asyn import get_loop

    future = asyncio.run_coroutine_threadsafe(asyncio.wait_for(request, seconds), get_loop())
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C


def _filesystem(options: Mapping[str, Any]) -> Any:
    """One client for each set of settings: making one takes longer than most tasks' requests."""
    s3fs = import_extra("s3fs", extra="cluster", purpose="a cache on S3")
    variables = sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))
    key = repr((os.getpid(), sorted(options.items()), variables))
    with _filesystems_lock:
        if key not in _filesystems:
            config = {
                "connect_timeout": CONNECT_SECONDS,
                "read_timeout": READ_SECONDS,
                "max_pool_connections": 32,
                "retries": {"total_max_attempts": 1},  # retries in three layers would multiply
                **options.get("config_kwargs", {}),
            }
            fixed = {"asynchronous": True, "use_listings_cache": False, "skip_instance_cache": True}
            filesystem = s3fs.S3FileSystem(**{**options, **fixed, "config_kwargs": config})
            filesystem.retries = 1
            atexit.register(_close, filesystem, os.getpid())
            _filesystems[key] = filesystem
        return _filesystems[key]


def _close(filesystem: Any, owner: int) -> None:
    """Without this, aiohttp complains on stderr as the process ends."""
    if os.getpid() == owner and filesystem._s3 is not None:
        with suppress(Exception):
            _wait(filesystem._s3.close(), 2)
