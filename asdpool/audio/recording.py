"""Reading a recording from a file of any format, whole or in blocks."""

import io
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import chain, groupby
from pathlib import Path

import numpy as np
import soxr

from asdpool.audio.decoders import DecodedSound, Samples, decode, plain_wav
from asdpool.audio.headers import split_parts
from asdpool.audio.sample_table import read_sample_table
from asdpool.audio.waves import check_rate, is_column_name
from asdpool.common.errors import ClipError, Note
from asdpool.common.files import StrPath
from asdpool.data.layouts.names import AUDIO_SUFFIXES
from asdpool.data.tables.samples import holds_samples

MAX_VALUES = 2**30  # samples times channels that are ever held at once: 4 GiB
_STRAY_BYTES = 8192  # a tag, or the header of a recording that never began
_UNDECODABLE = (
    "it cannot be decoded: it is damaged, has no samples or no sample rate, or is neither sound "
    "nor a table with its samples in columns; save it as WAV or CSV, or if it is raw 16-bit mono "
    "at 16 kHz, convert it with: ffmpeg -f s16le -ar 16000 -ac 1 -i FILE FILE.wav"
)


class Recording:
    """Sound that is read from start to end. Errors give the cause, and the caller adds the name.

    It is converted to the rate and the channels that it starts with. `seconds` is the length
    that the header states, or 0. If it was damaged, `note` is set after the last sample is read.
    """

    def __init__(self, first: DecodedSound, others: Iterable[DecodedSound] = ()) -> None:
        check_rate(first.rate)
        self.sample_rate, self.channels = first.rate, first.channels
        self.own_scale, self.lossy, self.columns = first.own_scale, first.lossy, first.columns
        self.seconds = first.length / first.rate
        self.note: Note | None = None
        self._notes: list[str] = []
        self._blocks = self._uniform(self._joined(chain([first], others)))
        self._rest = np.zeros((0, self.channels), np.float32)

    def read(self, count: int | None = None) -> Samples:
        """The next `count` samples, or all the rest, as (time, channels). Fewer at the end."""
        pieces, held = [self._rest] if len(self._rest) else [], len(self._rest)
        while (count is None or held < count) and (block := next(self._blocks, None)) is not None:
            pieces.append(block)
            held += len(block)
            check_size(held * self.channels)
        samples = pieces[0] if len(pieces) == 1 else np.concatenate([self._rest[:0], *pieces])
        self._rest = samples[held if count is None else count :]
        return samples[:count]

    def close(self) -> None:
        self._blocks.close()

    def _joined(self, sounds: Iterable[DecodedSound]) -> Iterator[tuple[Samples, int]]:
        notes = []
        try:
            for sound in sounds:
                with closing(sound.blocks):
                    yield from sound.blocks
                notes.append(sound.notes)
        except OSError as error:
            raise ClipError(f"it cannot be read: {error.strerror}") from error
        if len(notes) > 1:
            self._notes.append("it is several recordings joined end to end")
        self._notes += chain(*notes)

    def _uniform(self, blocks: Iterator[tuple[Samples, int]]) -> Generator[Samples, None, None]:
        """The blocks in the first one's rate and channels. The last sets `note`."""
        count = 0
        for (rate, channels), run in groupby(blocks, lambda pair: (pair[1], pair[0].shape[1])):
            samples: Iterator[Samples] = (block for block, _ in run)
            if (rate, channels) != (self.sample_rate, self.channels):
                self._notes.append(f"it changes to {rate} Hz and {channels} channels")
                samples = self._converted(samples, rate, channels)
            for block in samples:
                count += len(block)
                yield block
        if not count:
            raise ClipError("it holds no samples")
        if self._notes:
            heard = f"all that decodes was read ({count / self.sample_rate:.2f} s)"
            self.note = Note("; ".join([*dict.fromkeys(self._notes), heard]), "incomplete")

    def _converted(self, blocks: Iterator[Samples], rate: int, channels: int) -> Iterator[Samples]:
        check_rate(rate)
        columns = np.arange(self.channels) % channels
        stream = soxr.ResampleStream(rate, self.sample_rate, self.channels)
        for block in blocks:
            yield stream.resample_chunk(np.ascontiguousarray(block[:, columns]))
        yield stream.resample_chunk(self._rest[:0], last=True)


def check_size(values: int) -> None:
    """Refuse to hold more than `MAX_VALUES` samples at once."""
    if values > MAX_VALUES:
        raise ClipError(
            f"its samples are too many to decode at once (the limit is {MAX_VALUES} over all "
            "channels); cut it into clips"
        )


@contextmanager
def open_recording(
    path: Path, csv_rate: int | None = None, channel: str = "0", columns: Sequence[str] = ()
) -> Iterator[Recording]:
    """Open an audio file or a table of samples, which is at `csv_rate` if it gives no rate.

    `columns` are those of an earlier recording. A table's are found by these names and converted
    to these units, or else it is refused.
    """
    try:
        if not path.is_file() and path.exists():
            raise ClipError("it is not a regular file")
        with path.open("rb", buffering=0) as file:
            if not (head := file.read(512)):
                raise ClipError("the file is empty")
            if holds_samples(path, head):
                yield Recording(read_sample_table(path, csv_rate, channel, columns))
                return
            sounds = _sounds(file, head)
            with closing(sounds), closing(Recording(next(sounds), sounds)) as recording:
                if is_column_name(channel) and (recording.channels > 1 or not columns):
                    raise ClipError(f"it has no column {channel!r}; give --channel a number")
                yield recording
    except OSError as error:
        raise ClipError(f"it cannot be read: {error.strerror}") from error


def first_columns(paths: Iterable[StrPath], csv_rate: int | None, channel: str) -> tuple[str, ...]:
    """The `columns` of the first table among these files that can be read, if there is one."""
    for path in paths:
        if not str(path).lower().endswith(AUDIO_SUFFIXES) and holds_samples(path):
            with suppress(ClipError), open_recording(Path(path), csv_rate, channel) as recording:
                return recording.columns
    return ()


def _sounds(file: io.FileIO, head: bytes) -> Generator[DecodedSound, None, None]:
    """At least one sound, or the error that says why there is none."""
    if plain := plain_wav(file, head):
        yield plain
        return
    latest: DecodedSound | None = None
    notes: list[str] = []  # of parts that came before any sound
    for part in split_parts(file):
        if sound := decode(part):
            sound.notes += filter(None, [*notes, part.note])
            yield (latest := sound)
        elif (size := part.end - part.start) > _STRAY_BYTES:
            lost = f"{size} bytes from byte {part.start} on cannot be decoded"
            (latest.notes if latest else notes).append(lost)
        if part.failure:
            raise part.failure
    if latest is None:
        raise ClipError(_UNDECODABLE)
