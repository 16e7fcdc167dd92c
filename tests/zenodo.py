"""A server on the loopback address that stands in for Zenodo and GitHub, with tiny editions.

Records have the form that Zenodo's API gives. The archives have the real names and inner layouts,
and the labels the organisers' forms. Anomalous clips whistle, so that right labels score well.
"""

import functools
import gzip
import hashlib
import io
import json
import re
import threading
import time
import wave
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from asdpool.data.layouts.editions import EDITIONS, official_sections
from asdpool.fetch.catalogue import labels_path, select_archives
from tests.support import RATE, hum, seeded

COMMIT = "0123456789abcdef0123456789abcdef01234567"
LIST = "records/3951620/files/eval_data_list.csv"


def zipped(files, comment=""):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.comment = comment.encode()
        for name, data in files.items():
            member = name if isinstance(name, zipfile.ZipInfo) else zipfile.ZipInfo(name)
            archive.writestr(member, data, zipfile.ZIP_DEFLATED, 1)
    return content.getvalue()


def unzipped(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def scored_clips(edition, machine, section):
    """The anonymous name, labelled name, domain and label of a section's test clips."""
    kinds = [(d, label) for d in ("source", "target") for label in ("normal", "anomaly")] * 2
    order = seeded(f"{edition}{machine}{section}").permutation(len(kinds))
    for n, (domain, label) in enumerate(kinds[place] for place in order):
        stem = f"section_{section}_{domain}_test"
        if edition == 2020:
            yield f"id_{section}_{n:08d}.wav", f"{label}_id_{section}_{n:08d}.wav", "", label
        elif edition == 2021:
            yield f"{stem}_{n:04d}.wav", f"{stem}_{label}_{n:04d}.wav", domain, label
        else:
            yield (
                f"section_{section}_{n:04d}.wav",
                f"{stem}_{label}_{n:04d}_m-n_W.wav",
                domain,
                label,
            )


def clips_of(archive, train):
    """Each clip's path within the machine's folder, and whether it is anomalous."""
    edition = archive.edition
    sections = [s for m, s in official_sections(edition, archive.part) if m == archive.machine]
    for section in sections:
        for n in range(train) if archive.role != "test" else ():
            domain = "target" if n < 2 else "source"
            name = f"section_{section}_{domain}_train_normal_{n:04d}_vel_1.5.wav"
            yield f"train/{f'normal_id_{section}_{n:08d}.wav' if edition == 2020 else name}", False
        if edition == 2025 and archive.role != "test":
            yield "supplemental/section_00_machine_source_0000_noAttribute.wav", False
        tests = scored_clips(edition, archive.machine, section) if archive.role != "train" else ()
        for anonymous, labelled, domain, label in tests:
            folder = f"{domain}_test" if edition == 2021 else "test"
            yield f"{folder}/{labelled if archive.role == 'dev' else anonymous}", label == "anomaly"


@functools.cache
def archive_bytes(archive, seconds, train):
    files = {f"{archive.machine}/": b""}
    channels = 2 if archive.edition == 2026 else 1
    for path, faulty in clips_of(archive, train):
        samples = hum(f"{archive}{path}", seconds, faulty=faulty) * 32768
        with wave.open(content := io.BytesIO(), "wb") as out:
            out.setparams((channels, 2, RATE, 0, "NONE", ""))
            out.writeframes(samples.astype("<i2").repeat(channels).tobytes())
        files[f"{archive.machine}/{path}"] = content.getvalue()
    if archive.edition >= 2022 and archive.role != "test":
        files[f"{archive.machine}/attributes_00.csv"] = "file_name,d1p,d1v\n"
    return zipped(files)


@functools.cache
def labels_bytes(edition):
    """The list of 2020, or an evaluator's repository as GitHub packs it."""
    top = f"{labels_path(edition).split('/')[1]}-{COMMIT}/"
    licence = "LISENCEv2.1.pdf" if edition in (2023, 2024) else "LICENSEv2.1.pdf"  # as published
    files = {top + "README.md": "# Evaluator\n", top + licence: "terms\n"}
    blocks = {}

    def add(name, row):
        files[top + name] = files.get(top + name, "") + row + "\n"

    for machine, section in official_sections(edition, "eval"):
        for name, labelled, domain, label in scored_clips(edition, machine, section):
            bit = int(label == "anomaly")
            blocks.setdefault(machine, [machine]).append(f"{name},{labelled},{bit}")
            ending = f"{domain}_test" if edition == 2021 else "test"
            file = f"ground_truth_{machine}_section_{section}_{ending}.csv"
            add(f"ground_truth_data/{file}", f"{name},{bit}")
            if edition >= 2022:
                add(f"ground_truth_domain/{file}", f"{name},{int(domain == 'target')}")
            if edition == 2022:  # like the real tables, these disagree with the labels
                wrong = labelled.replace("anomaly", "normal")
                add(
                    f"ground_truth_attributes/{machine}/attributes_{section}.csv", f"{name},{wrong}"
                )
            elif edition >= 2023:
                add(f"ground_truth_attributes/{file}", f"{name},{labelled[:-4]}")
    if edition == 2020:
        return "".join(f"{row}\n" for rows in blocks.values() for row in rows).encode()
    return zipped(files, COMMIT)


class Zenodo:
    """`requests` lists each (path, Range) that came, and `sent` counts the bytes of files sent."""

    def __init__(self, seconds=0.25, train=6):
        self.requests, self.sent = [], 0
        self.stalled, self.released = threading.Event(), threading.Event()
        self._failures, self._replaced = [], []
        self.files = {
            f"records/{one.record}/files/{one.name}": functools.partial(
                archive_bytes, one, seconds, train
            )
            for edition in EDITIONS
            for one in select_archives(edition)
        }
        for edition in EDITIONS:
            self.files[labels_path(edition)] = functools.partial(labels_bytes, edition)

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self._server.shutdown()
        self._server.server_close()

    def fail(self, text, *failures):
        """Answer the next requests whose path has `text` with these, one each.

        A failure is a status, a status with headers, "cut" (half the body), "stall" (half, until
        `released`), "corrupt", "long", "whole" (Range is ignored), "drop" (no answer), "closed"
        (half the body, without a length) or "gzip" (Range counts the bytes after compression).
        """
        self._failures += [(text, failure) for failure in failures]

    def replace(self, text, content):
        """Serve this, or 404 for None, where a path has `text`. The records do not follow."""
        self._replaced.append((text, content))

    def publish(self, path, content):
        """Add or change a file, and its entry in the record."""
        self.files[path] = lambda: content

    def fetched(self):
        """The names of the archives that were asked for, in order."""
        return [path.rpartition("/")[2] for path, _ in self.requests if "/files/" in path]

    def record(self, number):
        prefix = f"records/{number}/files/"
        files = [
            {
                "id": f"00000000-0000-4000-8000-{n:012d}",
                "key": (key := path.removeprefix(prefix)),
                "size": len(make()),
                "checksum": f"md5:{hashlib.md5(make()).hexdigest()}",
                "links": {"self": f"{self.url}/api/{prefix}{key}/content"},
            }
            for n, (path, make) in enumerate(self.files.items())
            if path.startswith(prefix)
        ]
        metadata = {
            "title": f"Stand-in data set {number}",
            "publication_date": "2024-04-01",
            "access_right": "open",
            "creators": [{"name": "Stand-in Organisers", "affiliation": None}],
            "license": {"id": "cc-by-nc-sa-4.0"},
        }
        doi = f"10.5281/zenodo.{number}"
        return {"id": number, "doi": doi, "metadata": metadata, "files": files} if files else None

    def content(self, path):
        for text, content in reversed(self._replaced):
            if text in path:
                return content
        if match := re.fullmatch(r"api/records/(\d+)", path):
            return (record := self.record(int(match[1]))) and json.dumps(record).encode()
        return self.files[path]() if path in self.files else None

    def next_failure(self, path):
        for place, (text, failure) in enumerate(self._failures):
            if text in path:
                del self._failures[place]
                return failure
        return None


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def start(self, status, length, headers=()):
        self.send_response(status)
        # Zenodo sends these with every answer, a good one too.
        limits = {"X-RateLimit-Limit": 60, "X-RateLimit-Reset": int(time.time())}
        limits |= {"Retry-After": 59} if status < 400 else {}
        for name, value in {**limits, "Content-Length": length, **dict(headers)}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()

    def do_GET(self):
        server, path = self.server.stand_in, self.path.partition("?")[0].lstrip("/")
        asked = self.headers["Range"]
        server.requests.append((path, asked))
        failure = server.next_failure(path)
        if self.headers["User-Agent"].lower().startswith("python-"):
            failure = 403
        if failure == "drop":
            return None
        if isinstance(failure, int | tuple):
            status, headers = failure if isinstance(failure, tuple) else (failure, {})
            return self.start(status, 0, headers)
        if (body := server.content(path)) is None:
            return self.start(404, 0)
        if failure == "corrupt":
            body = body[:-40] + bytes([body[-40] ^ 1]) + body[-39:]
        body += bytes(1 << 17) if failure == "long" else b""
        headers = {"Content-Length": None} if failure == "closed" else {}
        if failure == "gzip":
            body, headers = gzip.compress(body), {"Content-Encoding": "gzip"}
        if asked and failure != "whole":
            first = int(re.fullmatch(r"bytes=(\d+)-", asked)[1])
            if first >= len(body):
                return self.start(416, 0)
            extent = {"Content-Range": f"bytes {first}-{len(body) - 1}/{len(body)}"}
            self.start(206, len(body := body[first:]), extent | headers)
        else:
            self.start(200, len(body), headers)
        body = body[: len(body) // 2] if failure in ("cut", "stall", "closed") else body
        server.sent += len(body) * ("/files/" in path)
        try:
            self.wfile.write(body)
        except ConnectionError:
            return None
        if failure == "stall":
            server.stalled.set()
            server.released.wait()
        return None
