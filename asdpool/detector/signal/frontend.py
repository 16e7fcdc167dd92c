"""From recordings of any length to a stream of pooled windows, in constant memory."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice

from asdpool.audio.channels import check_channel, select_channel, used_channels
from asdpool.common.errors import ClipError
from asdpool.common.threads import cached_attribute, map_ahead, serial_blas, thread_count
from asdpool.detector.signal.inputs import Input
from asdpool.detector.signal.layers import EncoderLayers
from asdpool.detector.signal.loudness import Loudness
from asdpool.detector.signal.sensor import sensor_fault
from asdpool.detector.signal.sketch import sketch
from asdpool.detector.signal.windows import (
    MIN_WINDOW,
    NO_SOUND,
    Cut,
    Joiner,
    Window,
    Windowing,
    cut_windows,
    is_sound,
)
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.settings import Settings
from asdpool.pipeline.vectors import pool_sources

_MEASURED = 15  # recordings whose length decides the default window
_JITTER = 1.1  # clips this much longer than the median are meant to be as long


@dataclass(eq=False)
class RecordingInfo:
    """What is learnt about a recording while its windows are read. An `error` cuts it short."""

    source: Input
    fingerprint: str = ""  # of the samples, so the same in any lossless format
    sample_rate: int = 0
    lossy: bool = False
    note: str | None = None
    error: str | None = None


WindowStream = Iterator[tuple[RecordingInfo, Iterator[Window]]]


@dataclass(frozen=True)
class FrontEnd:
    """How a detector cuts, encodes and pools sound. It has `settings` for each of its `layers`."""

    layers: EncoderLayers
    settings: Sequence[Settings]
    windowing: Windowing
    ignore_gain: bool  # each window is first brought to one level
    csv_rate: int | None

    @property
    def sample_rate(self) -> int:
        """The encoder's."""
        return self.layers.encoder.info.sample_rate

    @cached_attribute
    def recipe(self) -> Recipe:
        return Recipe.of(self.settings, self.layers.keys(self.windowing.channel))

    def stream(self, inputs: Iterable[Input], joiner: Joiner | None = None) -> WindowStream:
        """Each input with its windows. Read them all before looking at its info, or going on.

        Decoding overlaps with encoding, across inputs too if they are given as a list.
        """

        def analyse(item: tuple[RecordingInfo, Cut | None]) -> tuple[RecordingInfo, Window | None]:
            recording, cut = item
            try:
                return recording, self.analyse(cut) if cut else None
            except ClipError as error:
                recording.error = str(error)
                return recording, None

        threads = min(thread_count(), 8) if self.layers.encoder.parallel_calls else 1
        # Reading ahead in an iterator would hold back a verdict until the next recording arrives.
        for batch in [inputs] if isinstance(inputs, Sequence) else ([source] for source in inputs):
            cuts = (cut for source in batch for cut in self._cut(source))
            if joiner:
                cuts = ((recording, cut and joiner.fill(cut)) for recording, cut in cuts)
            analysed = map_ahead(analyse, cuts, ahead=threads, threads=threads)
            for recording, items in groupby(analysed, key=lambda item: item[0]):
                yield recording, (window for _, window in items if window)

    def analyse(self, cut: Cut) -> Window | None:
        """Encode and pool one window. None if most of its samples are not numbers."""
        samples, encoder, channel = cut.samples, self.layers.encoder, self.windowing.channel
        if not is_sound(samples).all():
            used = samples[:, used_channels(channel, samples.shape[1])]
            samples = samples[is_sound(used).all(axis=1)]
            if 2 * len(samples) < len(cut.samples):
                return None
        wave = select_channel(samples, channel, cut.rate)
        with serial_blas:
            prepared = encoder.prepare(wave, cut.rate)
            signs = None if cut.start else sketch(wave, cut.rate)
            loudness = Loudness.of(prepared, self.sample_rate)
            if self.ignore_gain:
                wave, prepared = loudness.levelled(wave), loudness.levelled(prepared)
            frames = encoder.frames_of(prepared, self.layers.numbers)
        vectors = pool_sources([[layer] for layer in frames], self.recipe.poolers, ["a window"])
        return Window(
            start=(cut.start + cut.borrowed) / cut.rate,
            end=cut.end / cut.rate,
            fault=sensor_fault(samples[cut.borrowed :], channel, cut.own_scale),
            frames=frames[0],
            vectors=[vectors[pooler] for pooler in self.recipe.poolers],
            sketch=signs,
            wave=wave,
            loudness=loudness,
            rate=cut.rate,
            encoder_rate=self.sample_rate,
            borrowed=cut.borrowed / cut.rate,
        )

    def _cut(self, source: Input) -> Iterator[tuple[RecordingInfo, Cut | None]]:
        info, digest = RecordingInfo(source), hashlib.sha256()
        try:
            with source.open(self.csv_rate) as recording:
                check_channel(self.windowing.channel, recording.channels)
                info.sample_rate, info.lossy = recording.sample_rate, recording.lossy
                used = used_channels(self.windowing.channel, recording.channels)
                for cut in cut_windows(recording, self.windowing):
                    digest.update(cut.samples.data)
                    if not info.error and not (finite := is_sound(cut.samples)[:, used]).all():
                        at = (cut.start + finite.all(axis=1).argmin()) / cut.rate
                        info.error = f"{NO_SOUND}, first at {at:.2f} s"
                    yield info, cut
        except ClipError as error:
            info.error = str(error)
            yield info, None
        except MemoryError:
            info.error = "it is too large for the free memory; cut it, or use shorter windows"
            yield info, None
        else:
            info.fingerprint, info.note = digest.hexdigest()[:32], recording.note

    def following(self, inputs: Iterable[Input]) -> tuple[Iterable[Input], "FrontEnd"]:
        """The same inputs, and this front end with its window cut to their typical length."""
        if isinstance(inputs, Sequence):
            measured = inputs[:: math.ceil(len(inputs) / _MEASURED)]
        else:
            measured = list(islice(rest := iter(inputs), _MEASURED))
            inputs = chain(measured, rest)
        lengths, longest = [], self.windowing
        for source in measured:
            # The audit names a recording that cannot be read.
            with suppress(ClipError, MemoryError), source.open(self.csv_rate) as recording:
                samples = recording.read(math.ceil(longest.window * recording.sample_rate))
                lengths.append(len(samples) / recording.sample_rate)
        if not lengths:
            return inputs, self
        median = sorted(lengths)[len(lengths) // 2]
        typical = max(length for length in lengths if length <= _JITTER * median)
        window = min(max(typical, MIN_WINDOW), longest.window)
        windowing = replace(longest, window=window, hop=min(longest.hop, window))
        return inputs, replace(self, windowing=windowing)
