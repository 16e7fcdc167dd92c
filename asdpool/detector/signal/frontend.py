"""From recordings of any length to a stream of pooled windows, in constant memory."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice
from operator import length_hint
from typing import Any

from asdpool.audio.channels import NEAR_FAR, check_channel, recorded_channel, select_channel
from asdpool.audio.recording import first_columns
from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.common.layers import Layers
from asdpool.common.progress import progress
from asdpool.common.threads import (
    cached_attribute,
    map_ahead,
    serial_blas,
    thread_count,
    use_threads,
)
from asdpool.detector.signal.inputs import Input
from asdpool.detector.signal.loudness import FLAT_SHARE, Loudness
from asdpool.detector.signal.sensor import NO_SIGNS, Signs
from asdpool.detector.signal.sketch import Sketch, sketch
from asdpool.detector.signal.windows import NO_SOUND, Cut, Joiner, Window, Windowing, cut_windows
from asdpool.encoders.base import Encoder
from asdpool.encoders.registry import layer_to_load, load_encoder, views_of
from asdpool.encoders.views import default_poolings
from asdpool.pipeline.presets import EncoderKey, Preset, check_members
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.settings import Settings
from asdpool.pipeline.vectors import pool_sources

_MEASURED = 15  # recordings whose length decides the default window
_JITTER = 1.1  # clips this much longer than the median are meant to be as long
_NO_MEMORY = "it is too large for the free memory; cut it, or use shorter windows"


@dataclass(eq=False)
class RecordingInfo:
    """What is learnt about a recording while its windows are read. An `error` cuts it short."""

    source: Input
    channel: str
    fingerprint: str = ""  # of the samples, so the same in any lossless format
    sample_rate: int = 0
    seconds: float = 0.0
    lossy: bool = False
    note: str | None = None
    error: str | None = None
    opening: Cut | None = None

    def sketch(self) -> Sketch:
        """By which a copy in another form is known. Only a recording without an error has one."""
        assert self.opening
        with serial_blas:
            return sketch(self.opening.wave(self.channel), self.sample_rate)


WindowStream = Iterator[tuple[RecordingInfo, Iterator[Window]]]
Numbers = tuple[int | None, ...]  # an encoder without layers has the one number None


def load_layers(name: str, layers: Layers, options: Mapping[str, Any]) -> tuple[Encoder, Numbers]:
    """An encoder, and those of its layers that are fused."""
    with use_threads(1):  # a CPU's threads each take a window
        encoder = load_encoder(name, **{**options, "layer": layer_to_load(name, layers)})
    if layers != "all" and len(layers) < 2:
        return encoder, (encoder.info.layer,)
    encoder.check_several_layers()
    if layers == "all":
        layers = views_of(name) or tuple(range(1, (encoder.info.layer or 0) + 1))
    return encoder, layers


@dataclass(frozen=True)
class FrontEnd:
    """How a detector cuts, encodes and pools sound. It has `settings` for each of its `layers`."""

    encoder: Encoder
    layers: Numbers
    windowing: Windowing
    ignore_gain: bool  # each window is first brought to one level
    csv_rate: int | None
    follows_lengths: bool  # the window is still to be cut to the references' typical length
    settings: Sequence[Settings] = ()
    columns: tuple[str, ...] = ()  # that are heard in a table, with their units
    usual_signs: Signs = NO_SIGNS  # of a failed sensor, as far as the references showed them
    model_only: bool = False  # the model's score is the whole score, as in formats 1 and 2

    @property
    def sample_rate(self) -> int:
        """The encoder's."""
        return self.encoder.info.sample_rate

    def edge(self, rate: int) -> float:
        """What decides a recording's roll-off. Well above the encoder's rate, it is our own."""
        return min(rate, self.sample_rate / FLAT_SHARE)

    @property
    def keys(self) -> list[EncoderKey]:
        info, channel = self.encoder.info, recorded_channel(self.windowing.channel)
        poolings = {n: default_poolings(info.name, n, info.settings) for n in self.layers}
        return [EncoderKey(info.name, n, channel, info.sample_rate, poolings[n]) for n in poolings]

    def under(self, preset: Preset) -> "FrontEnd":
        """With a preset's settings, unless only data sets can be scored under them."""
        settings, two_waves = preset(self.keys), self.windowing.channel == NEAR_FAR
        if two_waves or any(layer.far_weight is not None for layer in settings):
            raise AsdpoolError("a detector embeds one wave; for two, use --channel cancel")
        for layer in settings:
            check_members(layer.members, self.keys)
        chosen = replace(self, settings=settings)
        if any(scoring.normalisation != "log" for scoring in chosen.recipe.scorings):
            raise AsdpoolError(
                "a detector's thresholds and budgets need scores in logarithms, which ldn, beam, "
                "adabeam and beam-varmin do not give; add --normalisation log, or use preset robust"
            )
        return chosen

    @cached_attribute
    def recipe(self) -> Recipe:
        return Recipe.of(self.settings, self.keys)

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

        threads = min(thread_count(), 8) if self.encoder.parallel_calls else 1
        # Reading ahead in an iterator would hold back a verdict until the next recording arrives.
        batches = [inputs] if isinstance(inputs, Sequence) else ([source] for source in inputs)
        with progress("Listening", length_hint(inputs) or None) as advance:
            for batch in batches:
                cuts = (cut for source in batch for cut in self.cuts(source))
                if joiner:
                    cuts = ((recording, cut and joiner.fill(cut)) for recording, cut in cuts)
                analysed = map_ahead(analyse, cuts, ahead=threads, threads=threads)
                for recording, items in groupby(analysed, key=lambda item: item[0]):
                    yield recording, (window for _, window in items if window)
                    advance(1)

    def analyse(self, cut: Cut) -> Window | None:
        """Encode and pool one window. None if most of its samples are not numbers."""
        channel = self.windowing.channel
        samples = cut.samples if (valid := cut.valid(channel)).all() else cut.samples[valid]
        if 2 * len(samples) < len(cut.samples):
            return None
        wave = select_channel(samples, channel, cut.rate)
        with serial_blas:
            prepared = self.encoder.prepare(wave, cut.rate)
            loudness = Loudness.of(prepared, self.sample_rate)
            if self.ignore_gain:
                wave, prepared = loudness.levelled(wave), loudness.levelled(prepared)
            frames = self.encoder.frames_of(prepared, self.layers)
        vectors = pool_sources([[layer] for layer in frames], self.recipe.poolers, ["a window"])
        signs = Signs.of(samples[cut.borrowed :], channel, cut.own_scale)
        return Window(
            start=(cut.start + cut.borrowed) / cut.rate,
            end=cut.end / cut.rate,
            signs=signs,
            fault=signs.fault(self.usual_signs),
            frames=frames[0],
            vectors=[vectors[pooler] for pooler in self.recipe.poolers],
            wave=wave,
            loudness=loudness,
            cut=cut,
            rate=cut.rate,
            encoder_rate=self.sample_rate,
            borrowed=cut.borrowed / cut.rate,
        )

    def cuts(self, source: Input) -> Iterator[tuple[RecordingInfo, Cut | None]]:
        """A recording's windows, each with its info. None stands for what cannot be read."""
        info, digest = RecordingInfo(source, self.windowing.channel), hashlib.sha256()
        try:
            with source.open(self.csv_rate, info.channel, self.columns) as recording:
                check_channel(info.channel, recording.channels)
                info.sample_rate, info.lossy = recording.sample_rate, recording.lossy
                for cut in cut_windows(recording, self.windowing):
                    digest.update(cut.samples.data)
                    info.opening, info.seconds = info.opening or cut, cut.end / cut.rate
                    if not info.error and not (valid := cut.valid(info.channel)).all():
                        at = (cut.start + valid.argmin()) / cut.rate
                        info.error = f"{NO_SOUND}, first at {at:.2f} s"
                    yield info, cut
        except (ClipError, MemoryError) as error:
            info.error = str(error) if isinstance(error, ClipError) else _NO_MEMORY
            yield info, None
        else:
            info.fingerprint, info.note = digest.hexdigest()[:32], recording.note

    def identify(self, source: Input) -> RecordingInfo:
        """Read a recording to its end without encoding it."""
        return {info for info, _ in self.cuts(source)}.pop()

    def following(self, inputs: Iterable[Input]) -> tuple[Iterable[Input], "FrontEnd"]:
        """The same inputs, and this front end with their columns and their typical length."""
        first = inputs if isinstance(inputs, Sequence) else list(islice(inputs, _MEASURED))
        files, windowing = (source.file for source in first if source.file), self.windowing
        columns = self.columns or first_columns(files, self.csv_rate, windowing.channel)
        if self.follows_lengths:
            measured = first[:: math.ceil(len(first) / _MEASURED)]
            openings = (next(self.cuts(source))[1] for source in measured)
            lengths = sorted(cut.end / cut.rate for cut in openings if cut) or [math.inf]
            typical = max(n for n in lengths if n <= _JITTER * lengths[len(lengths) // 2])
            windowing = windowing.at_most(typical)
        settled = replace(self, windowing=windowing, follows_lengths=False, columns=columns)
        return first if first is inputs else chain(first, inputs), settled
