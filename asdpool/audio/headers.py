"""Cutting a file into well-formed recordings, and repairing the lengths in their headers.

Decoders stop where a header tells them to. But a recorder that loses power leaves a length that is
too short, a pipe leaves a placeholder, and files get joined end to end.
"""

import io
import re
import struct
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from asdpool.common.errors import ClipError

_BLOCK = 1 << 20
_SLACK = 16  # bytes by which writers overstate a size, when they miscount the header
_MAX_PADDING = 1 << 15  # a memory card's cluster; more blank bytes than this get a note
_MAX_CHUNKS = 1000
BITS_FIELD = 22  # where a WAV file's fmt chunk has the bits of a sample

_ID3 = rb"ID3[\x02-\x04]\0[\0\x10\x40\x80][\0-\x7f]{4}"
_MP3 = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_MP3_HEADER = _MP3.pattern + rb"..(?:..)?\0{7,32}(?:Xing|Info)\0\0\0"
_NEXT_MP3 = re.compile(_ID3 + b"|" + _MP3_HEADER, re.DOTALL)
# How Ogg, FLAC, WebM and MP4 begin. None of these is short enough to occur in sound by chance.
_STREAMS = (
    re.compile(rb"OggS\0\x02\0{8}"),
    re.compile(rb"fLaC[\0\x80]\0\0\x22"),
    re.compile(rb"\x1a\x45\xdf\xa3.{1,8}\x42\x86\x81\x01", re.DOTALL),
    re.compile(rb"\0\0\0[\x10-\x40]ftyp"),
)
METADATA = re.compile(
    rb"LIST|list|id3 |ID3[ \x02-\x04]|bext|iXML|axml|cue |smpl|_PMX|guan|JUNK|PEAK|ANNO|MARK|NAME"
    rb"|info|free|TAG|APETAGEX|RIFF"
)


class FilePart(io.RawIOBase):
    """The bytes of `file` from `start` to `end`, with `patches` laid over them at their offsets.

    It has no name, so that no decoder can guess a format from a suffix.
    """

    def __init__(self, file: io.FileIO, start: int, end: int) -> None:
        self._file, self.start, self.end = file, start, end
        self.patches: dict[int, bytes] = {}
        self.padded = False  # it has 24 bits in 4 bytes, and is patched to 32 bits
        self._position = 0
        self.note: str | None = None
        self.oversized = False  # its length does not fit its header, and is patched to "unknown"
        self.failure: OSError | None = None  # kept, as a decoder's callback cannot raise it

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self.end - self.start)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        at = self.start + self._position
        if at >= self.end:
            return 0
        view = memoryview(buffer)[: self.end - at]
        try:
            self._file.seek(at)
            count = self._file.readinto(view) or 0
        except OSError as error:
            self.failure = error
            return 0
        for offset, patch in self.patches.items():
            low, high = max(at, offset), min(at + count, offset + len(patch))
            if low < high:
                view[low - at : high - at] = patch[low - offset : high - offset]
        self._position += count
        return count

    def head(self, count: int) -> bytes:
        return _read(self._file, self.start, min(count, self.end - self.start))

    def descriptor(self) -> int | None:
        """The file's descriptor, rewound, if this part is the whole file as it is on disk."""
        is_whole = not (self.start or self.patches) and self.end == self._file.seek(0, io.SEEK_END)
        if not is_whole or sys.platform == "win32":  # there libsndfile would never close it
            return None
        self._file.seek(0)
        return self._file.fileno()


@dataclass(frozen=True)
class _ChunkFormat:
    """A format made of chunks, each a name, a size and a body. One of them holds the sound."""

    signature: bytes
    order: Literal["little", "big"]
    first: int = 12  # where the first chunk lies
    sound: bytes = b"data"
    name_bytes: int = 4
    size_bytes: int = 4
    align: int = 2
    counted: int = 0  # bytes before the body that a size includes

    def chunk(self, file: io.FileIO, at: int) -> tuple[bytes, int, int]:
        """The name of the chunk at `at`, and where its body starts and ends."""
        header = _read(file, at, self.name_bytes + self.size_bytes)
        body = at + self.name_bytes + self.size_bytes
        size = int.from_bytes(header[self.name_bytes :], self.order) - self.counted
        return header[:4], body, body + max(size, 0)


_WAV = _ChunkFormat(rb"(?s)RIFF....WAVE", "little")
_RF64 = _ChunkFormat(rb"(?s)(?:RF|BW)64....WAVEds64", "little")
_AIFF = _ChunkFormat(rb"(?s)FORM....AIF[FC]", "big", sound=b"SSND")
_AU = _ChunkFormat(rb"\.snd\0\0", "big")  # no chunks, but its size is repaired in the same way
_CHUNKED = (
    *(_WAV, _RF64, _AIFF, _AU, replace(_WAV, signature=rb"(?s)RIFX....WAVE", order="big")),
    _ChunkFormat(rb"caff\0\x01\0\0", "big", first=8, size_bytes=8, align=1),
    _ChunkFormat(rb"riff\x2e\x91\xcf\x11", "little", 40, b"data", 16, 8, align=8, counted=24),
)


def split_parts(file: io.FileIO) -> Iterator[FilePart]:
    """The recordings that follow each other in `file`. Nearly always there is one."""
    start, size = 0, file.seek(0, io.SEEK_END)
    while start < size:
        head = _read(file, start, 32)
        if re.match(_ID3, head):
            start += _tag_size(head)
            continue
        if form := next((form for form in _CHUNKED if re.match(form.signature, head)), None):
            part, start = _repair(file, form, start, size)
        else:
            part = FilePart(file, start, start := _stream_end(file, head, start, size))
        yield part


def is_padded(chunk: bytes) -> bool:
    """Whether a WAV file's fmt chunk states 24 bits in 4 bytes, as for arecord's S24_LE."""
    name, tag, channels, align, bits = struct.unpack("<4s4xHH8xHH", chunk[:24].ljust(24))
    return name == b"fmt " and tag in (1, 0xFFFE) and (bits, align) == (24, 4 * channels)


def _read(file: io.FileIO, at: int, count: int) -> bytes:
    file.seek(at)
    return file.read(count) or b""


def _tag_size(head: bytes) -> int:
    """An ID3v2 tag's size has seven bits to the byte, and leaves out its header and footer."""
    body = sum(byte << 7 * (3 - place) for place, byte in enumerate(head[6:10]))
    return body + (20 if head[5] & 0x10 else 10)


def _find(file: io.FileIO, pattern: re.Pattern[bytes], start: int, end: int) -> int:
    """Where `pattern` next occurs, or else `end`."""
    for at in range(start, end, _BLOCK):
        if match := pattern.search(_read(file, at, min(_BLOCK + 64, end - at))):
            return at + match.start()
    return end


def _stream_end(file: io.FileIO, head: bytes, start: int, size: int) -> int:
    """Where the next recording of the same format begins, or else the file's end."""
    if _MP3.match(head):
        return _find(file, _NEXT_MP3, start + 4, size)
    signature = next((stream for stream in _STREAMS if stream.match(head)), None)
    if signature is None:
        return size
    # Each track of an Ogg file has a first page, and these stand together.
    while head.startswith(b"OggS") and signature.match(head) and len(head) > 27:
        start += 27 + head[26] + sum(_read(file, start + 27, head[26]))
        head = _read(file, start, 32)
    return _find(file, signature, start + 1, size)


def _repair(file: io.FileIO, form: _ChunkFormat, start: int, size: int) -> tuple[FilePart, int]:
    """The recording at `start` with its true length in its header, and where the next begins."""
    part = FilePart(file, start, size)
    if form is _AU:
        field, width = start + 8, 4
        body = start + int.from_bytes(_read(file, start + 4, 4), "big")
    else:
        at = start + form.first
        for _ in range(_MAX_CHUNKS):
            name, body, end = form.chunk(file, at)
            if name == b"fmt " and is_padded(_read(file, at, 24)):
                part.padded, part.patches[at + BITS_FIELD] = True, b"\x20"
            if name == form.sound or end >= size:
                break
            at = end + -(end - body) % form.align
        if name != form.sound:
            return part, size  # the decoders may still make sense of it
        field, width = (start + 28, 8) if form is _RF64 else (at + form.name_bytes, form.size_bytes)
    body = min(body, size)
    stated = body + max(0, int.from_bytes(_read(file, field, width), form.order) - form.counted)
    if stated <= size + _SLACK and (after := _metadata_end(file, form, stated, size)) is not None:
        part.end = after
        return part, after

    after = _find(file, re.compile(form.signature), body, size)
    if body + _SLACK < stated < after and _is_filler(file, stated, after):
        part.end = stated
        if after - stated > _MAX_PADDING:
            part.note = f"its last {after - stated} bytes, past its stated length, are blank"
        return part, after
    part.end = _sound_end(file, form, body, after)
    length, unknown = part.end - body + form.counted, 256**width - 1
    if length >= unknown and form is _AIFF:
        raise ClipError("it is over the 4 GiB that AIFF can hold; record WAV or FLAC instead")
    part.patches[field] = min(length, unknown).to_bytes(width, form.order)
    part.oversized = length >= unknown
    claim = "less" if stated < part.end else "more"
    part.note = f"its header states {claim} sound than it holds, as after a power cut or a pipe"
    return part, after


def _metadata_end(file: io.FileIO, form: _ChunkFormat, at: int, size: int) -> int | None:
    """Where the file or this recording ends, if all from `at` to there is chunks and tags."""
    for count in range(_MAX_CHUNKS):
        if size - at < 8:
            return size
        # Some writers pad a chunk of odd size and some do not.
        head = _read(file, at, 40)
        padding = min(len(head) - len(head.lstrip(b"\0")), max(form.align - 1, 1))
        at, head = at + padding, head[padding:]
        if re.match(form.signature, head):
            return at
        name, _, end = form.chunk(file, at)
        if re.match(_ID3, head):
            at += _tag_size(head)
        elif head.startswith(b"APETAGEX") or (head.startswith(b"TAG") and size - at == 128):
            return size
        elif re.fullmatch(rb"[ -~]{4}", name) and name != form.sound and end <= size:
            at = end
        elif len(name) == 4 and METADATA.fullmatch(name):  # cut short
            return size
        else:
            return size if count and _is_filler(file, at, size) else None
    return size


def _is_filler(file: io.FileIO, start: int, end: int) -> bool:
    """Whether these bytes were reserved and never written: zeros, or erased flash memory."""
    filler = _read(file, start, 1)
    blocks = (_read(file, at, min(_BLOCK, end - at)) for at in range(start, end, _BLOCK))
    return filler in (b"\0", b"\xff") and all(block == filler * len(block) for block in blocks)


def _sound_end(file: io.FileIO, form: _ChunkFormat, body: int, end: int) -> int:
    """Where sound of unknown length stops: at metadata that reaches exactly to `end`, if any."""
    start = max(body, end - _BLOCK)
    for match in METADATA.finditer(_read(file, start, end - start)):
        at = start + match.start()
        # A name alone can be chance, so its size must fit too.
        fits = form.chunk(file, at)[2] <= end or len(match[0]) != 4 or match[0][3] < 5
        if fits and _metadata_end(file, form, at, end) == end and end - at >= 8:
            return at
    return end
