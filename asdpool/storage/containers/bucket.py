"""Objects on S3, through s3fs."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from asdpool.common.errors import AsdpoolError, import_extra
from asdpool.storage.containers.objects import Bytes, Objects

ATTEMPTS = 7  # botocore's pauses between them double from 1 s at most, so up to a minute in all
FIRST_CONTACT_SECONDS = 10.0  # a store that has never answered is most likely misnamed

_URL = re.compile(r"(?i:s3)://([A-Za-z0-9][A-Za-z0-9._-]*)(/[^?#]*)?")
_CREDENTIALS = "AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"

_filesystems: dict[str, Any] = {}


class _RequestError(AsdpoolError):
    code = ""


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
                f"for credentials, set {_CREDENTIALS}"
            )
        self._path = "/".join([match[1], *steps])
        self.url = f"s3://{self._path}"
        self._has_answered, self._options = False, options
        try:
            self._filesystem = _filesystem(options)
        except (TypeError, AttributeError):
            raise AsdpoolError(f"{self.url}: s3fs does not accept these storage options") from None

    def _call(self, method: str, key: str, **arguments: Any) -> Any:
        """Call one of s3fs's methods, which does the retries. None if the object is missing."""
        path = f"{self._path}/{key}".rstrip("/")
        timeout = None if self._has_answered else FIRST_CONTACT_SECONDS
        try:
            result = getattr(self._filesystem, method)(path, timeout=timeout, **arguments)
        except Exception as error:
            code, status = _answer(error)
            # s3fs reports a missing object without an errno. With one, a local file is missing.
            no_object = isinstance(error, FileNotFoundError) and error.errno is None
            if method != "pipe_file" and code != "NoSuchBucket" and (no_object or status == 416):
                self._has_answered = True
                return None if no_object else b""  # the object ends before the range starts
            failure = _RequestError(f"{self.url}: {_explain(error, code, status)}")
            failure.code = code
        else:
            self._has_answered = True
            return result
        raise failure  # out here, the original error is not attached

    def get(self, key: str, limit: int) -> bytes | None:
        data = self.read(key, 0, limit + 1)
        return None if data is None else data.tobytes() if len(data) <= limit else b""

    def read(self, key: str, offset: int, size: int) -> Bytes | None:
        data = self._call("cat_file", key, start=offset, end=offset + size)
        return None if data is None else np.frombuffer(data, np.uint8)

    def put(self, key: str, pieces: Sequence[Any], *, overwrite: bool = True) -> None:
        data, mode = b"".join(pieces), "overwrite" if overwrite else "create"
        for attempts_left in reversed(range(ATTEMPTS)):
            try:
                self._call("pipe_file", key, data=data, mode=mode)
            except _RequestError as error:
                if attempts_left and error.code == "ConditionalRequestConflict":
                    time.sleep(1)  # another writer is creating it just now
                    continue
                if overwrite or error.code not in ("PreconditionFailed", "NotImplemented"):
                    raise
                if self.get(key, 0) is None:  # the store has no conditional writes
                    self.put(key, [data])
            return

    def below(self, prefix: str) -> "Bucket":
        inner = Bucket(f"{self.url}/{prefix}", self._options)
        inner._has_answered = self._has_answered
        return inner

    def names(self, prefix: str) -> list[str]:
        found = self._call("ls", prefix, detail=False) or []
        # The folder marker that consoles make has no name, and an object in its place has one.
        return list(filter(None, (path.rpartition("/")[2] for path in found)))

    def delete(self, key: str) -> None:
        self._call("rm_file", key)

    def age(self, key: str) -> float:
        written = (self._call("info", key) or {}).get("LastModified")
        return time.time() - float(written.timestamp()) if written else 0.0


def _answer(error: BaseException) -> tuple[str, int]:
    """The error code and HTTP status that the server sent; ("", 0) if it sent none."""
    response = getattr(error.__cause__, "response", None) or getattr(error, "response", None)
    if not isinstance(response, dict):
        return "", 0
    code = str(response.get("Error", {}).get("Code", ""))
    status = int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
    return code if re.fullmatch(r"\w{1,60}", code) else "", status


def _explain(error: Exception, code: str, status: int) -> str:
    if status >= 500 or status in (408, 409, 429):
        return f"the object store answered {status} {code}; run the command again later"
    kind = f"{type(error).__name__} {getattr(error, 'filename', None) or ''}".strip()
    cause = f"answered {status} {code}" if status else f"cannot be used ({kind})"
    return (
        f"the object store {cause}; check the bucket, the endpoint (AWS_ENDPOINT_URL), the region "
        f"(AWS_DEFAULT_REGION), the credentials ({_CREDENTIALS}) and this machine's clock"
    )


def _filesystem(options: Mapping[str, Any]) -> Any:
    """One client for each set of settings: making one takes longer than most tasks' requests."""
    s3fs = import_extra("s3fs", extra="cluster", purpose="a cache on S3")
    variables = sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))
    if (key := repr((os.getpid(), sorted(options.items()), variables))) not in _filesystems:
        retries = {"mode": "legacy", "total_max_attempts": ATTEMPTS}  # this mode covers 429
        limits = {"connect_timeout": 5, "read_timeout": 60, "max_pool_connections": 32}
        config = {**limits, "retries": retries, **options.get("config_kwargs", {})}
        fixed = {"asynchronous": False, "use_listings_cache": False, "skip_instance_cache": True}
        filesystem = s3fs.S3FileSystem(**{**options, **fixed, "config_kwargs": config})
        filesystem.retries = 2  # for an answer that breaks off; these multiply with botocore's
        _filesystems[key] = filesystem
    return _filesystems[key]
