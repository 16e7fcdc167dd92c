"""Decode recordings, gather them into batches, and keep an encoder supplied with these."""

import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from itertools import repeat, takewhile
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from asdpool.audio.recording import Recording, check_size, first_columns, open_recording
from asdpool.audio.waves import (
    FAR_WEIGHT,
    NEAR_FAR,
    PAIRED,
    as_samples,
    check_channel,
    recorded_channel,
    select_channel,
)
from asdpool.common.errors import ClipError
from asdpool.common.memory import default_limit, resident
from asdpool.common.threads import map_ahead, serial_blas, thread_count, use_threads
from asdpool.encoders.base import ClipLayers, Encoder
from asdpool.extract.sources import Item, Layer, Outcome, Stopwatch, file_fingerprint
from asdpool.storage import Encoded, Provenance

_WAITING_SAMPLES = 2**25  # decoded samples that may wait for others of their length: 128 MiB
_BATCHES_AHEAD = 2  # that are ready, beside the two on the device
_MAX_DECODERS = 16
_BLOCK_VALUES = 2**21
_SMALL_BYTES = 2**26  # a clip that takes less is not worth asking how much memory is free

_lock = threading.RLock()  # a worker may run several tasks at once, but has one device
_loaded: dict[str, Encoder] = {}  # the latest job's encoder, kept between a worker's tasks


@dataclass(frozen=True)
class RecordingSource:
    """Audio files through an encoder, which each process loads once per job."""

    load: Callable[[], Encoder]
    channel: str
    dtype: Literal["float32", "float16"]
    csv_rate: int | None = None
    several_layers: bool = False
    columns: tuple[str, ...] = ()  # what is heard in every table of samples
    records_columns: bool = False
    job: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def encoder(self) -> Encoder:
        with _lock:
            if self.job not in _loaded:
                _loaded.clear()
                with use_threads(1):  # a CPU's threads each take a clip, whatever its length
                    _loaded[self.job] = self.load()
            return _loaded[self.job]

    def release(self) -> None:
        """Free the encoder's memory in this process."""
        with _lock:
            _loaded.pop(self.job, None)

    def with_columns(self, items: Sequence[Item], held: Provenance | None) -> "RecordingSource":
        """This source, hearing the columns that the cache records, or else the first table's."""
        if held and "columns" in held.settings:
            columns = tuple(str(held.settings["columns"]).split("\t"))
            return replace(self, columns=columns, records_columns=True)
        columns = first_columns((item.file_name for item in items), self.csv_rate, self.channel)
        return replace(self, columns=columns, records_columns=bool(columns) and not held)

    def provenance(self) -> Provenance:
        info = self.encoder.info
        if self.several_layers:
            self.encoder.check_several_layers()
        settings = {**info.settings, **({"csv_rate": self.csv_rate} if self.csv_rate else {})}
        settings |= {"columns": "\t".join(self.columns)} if self.records_columns else {}
        facts, channel = asdict(replace(info, settings=settings)), recorded_channel(self.channel)
        return Provenance(encoder=facts.pop("name"), dtype=self.dtype, channel=channel, **facts)

    def fingerprint(self, item: Item) -> str:
        return file_fingerprint(item.file_name)

    def expected_steps(self, item: Item) -> int:
        encoder = self.encoder
        with _within_memory(), self._open(item) as recording:
            check_channel(self.channel, recording.channels)
            encoder.check_duration(recording.seconds)
            return int(recording.seconds * encoder.info.frame_rate) + 1

    def encode(
        self, items: Sequence[Item], layers: Sequence[Layer], watch: Stopwatch
    ) -> Iterator[Outcome]:
        encoder, threads = self.encoder, min(thread_count(), len(items)) or 1
        threads = threads if encoder.parallel_calls else min(threads, _MAX_DECODERS)
        decode = watch.stage("decoding", threads)(partial(self._decode, encoder=encoder))

        def decode_and_encode(item: Item) -> Outcome:
            clip = decode(item)
            with watch.stage("the model", threads):
                return _Batch([clip], encoder).start(layers)()[0] if clip.layers else clip

        if encoder.parallel_calls:
            with serial_blas:
                yield from map_ahead(decode_and_encode, items, ahead=2 * threads, threads=threads)
        else:
            with closing(map_ahead(decode, items, ahead=4 * threads, threads=threads)) as decoded:
                yield from _encode_batches(decoded, encoder, layers, watch)

    def _open(self, item: Item) -> AbstractContextManager[Recording]:
        return open_recording(Path(item.file_name), self.csv_rate, self.channel, self.columns)

    def _read(self, recording: Recording, encoder: Encoder) -> list[NDArray[np.float32]]:
        """The waves to encode. Other channels are dropped a block at a time, to save memory."""
        rate, pieces, count = recording.sample_rate, [], 0
        paired = self.channel in PAIRED
        # For each sample: the pieces, their join and its resampled copy, or the spectra to cancel.
        each = 4 * (2 + encoder.info.sample_rate / rate) + 100 * paired
        room = cache(lambda: default_limit() - resident())

        def check(samples: float) -> None:
            check_size(round(samples) * (1 + paired))
            if samples * each > _SMALL_BYTES and samples * each > room():
                raise MemoryError  # asking for it anyway would get the process killed

        check(recording.seconds * rate)
        while len(block := recording.read(max(1, _BLOCK_VALUES // recording.channels))):
            count += len(block)
            encoder.check_duration(count / rate)  # a header may state no length, or a wrong one
            check(count)
            pieces.append(
                block[:, :2].copy() if paired else select_channel(block, self.channel, rate)
            )
        whole = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        if self.channel == NEAR_FAR:
            return [select_channel(whole, channel, rate) for channel in "01"]
        return [select_channel(as_samples(whole), self.channel, rate) if paired else whole]

    def _decode(self, item: Item, encoder: Encoder) -> Outcome:
        """The clip, with its wave in the place of frames. Under near-far, the far one follows."""
        try:
            # Hashed first: a file that changes meanwhile looks changed to the next run.
            fingerprint = self.fingerprint(item)
            with _within_memory(), self._open(item) as recording:
                check_channel(self.channel, recording.channels)
                rate = recording.sample_rate
                waves = [encoder.prepare(wave, rate) for wave in self._read(recording, encoder)]
        except ClipError as error:
            return Outcome(item.path, (), str(error))
        source = item.path, fingerprint, rate, recording.channels
        return Outcome(item.path, [Encoded(*source, wave) for wave in waves], recording.note)


class _Batch:
    """Decoded clips of one length, as padding would leak into the frames, stacked for encoding."""

    def __init__(self, clips: Sequence[Outcome], encoder: Encoder) -> None:
        waves = ([wave.frames for wave in clip.layers] for clip in clips)
        self._stacks = list(map(encoder.stack_batch, zip(*waves, strict=True)))
        self._clips, self._encoder = clips, encoder

    def start(self, layers: Sequence[Layer]) -> Callable[[], list[Outcome]]:
        """Begin to encode. The result waits for the outcomes."""
        try:
            started = [self._encoder.start_batch(waves, layers) for waves in self._stacks]
        except ClipError as error:
            return partial(self._refuse, str(error))
        return partial(self._finish, *started)

    def _finish(
        self, near: Callable[[], ClipLayers], far: Callable[[], ClipLayers] | None = None
    ) -> list[Outcome]:
        try:
            with _within_memory():
                frames = near()
                if far:
                    frames = [
                        [sound - FAR_WEIGHT * noise for sound, noise in zip(*pair, strict=True)]
                        for pair in zip(frames, far(), strict=True)
                    ]
        except ClipError as error:
            return self._refuse(str(error))
        return [
            clip._replace(layers=[replace(clip.layers[0], frames=layer) for layer in layers])
            for clip, layers in zip(self._clips, frames, strict=True)
        ]

    def _refuse(self, reason: str) -> list[Outcome]:
        return [Outcome(clip.path, (), reason) for clip in self._clips]


@contextmanager
def _within_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise ClipError("it is too large for the free memory; cut it, or use detect") from None


def _encode_batches(
    decoded: Iterable[Outcome], encoder: Encoder, layers: Sequence[Layer], watch: Stopwatch
) -> Iterator[Outcome]:
    """Another thread gathers the batches. This one starts each before it waits for the last."""
    next_batch = partial(next, _gather(decoded, encoder))
    finish: Callable[[], list[Outcome]] = list
    with closing(map_ahead(next_batch, repeat(None), ahead=_BATCHES_AHEAD, threads=1)) as batches:
        for batch in takewhile(bool, batches):
            if isinstance(batch, Outcome):
                yield batch
                continue
            with _lock, watch.stage("the model"):
                following = batch.start(layers)
                outcomes, finish = finish(), following
            yield from outcomes
    with _lock, watch.stage("the model"):
        outcomes = finish()
    yield from outcomes


def _gather(decoded: Iterable[Outcome], encoder: Encoder) -> Iterator[_Batch | Outcome]:
    waiting: dict[int, list[Outcome]] = {}
    batch_size = cache(encoder.batch_size)  # it shrinks as memory runs out, at no fixed clip
    for clip in decoded:
        if not clip.layers:
            yield clip
            continue
        length = len(clip.layers[0].frames)
        waiting.setdefault(length, []).append(clip)
        if len(waiting[length]) >= batch_size(length):
            yield _Batch(waiting.pop(length), encoder)
        while sum(size * len(clips) for size, clips in waiting.items()) > _WAITING_SAMPLES:
            yield _Batch(waiting.pop(next(iter(waiting))), encoder)
    yield from (_Batch(clips, encoder) for clips in waiting.values())
