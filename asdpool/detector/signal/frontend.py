"""From recordings of any length to a stream of pooled windows, in constant memory."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby, islice
from operator import length_hint
from statistics import median_high
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from asdpool.audio.recording import first_columns
from asdpool.audio.waves import ALL, AUTO, NEAR_FAR, check_channel, recorded_channel, select_channel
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
from asdpool.detector.signal.sensor import FLOOR, NO_SIGNS, Signs, Wave
from asdpool.detector.signal.sketch import Sketch, sketch
from asdpool.detector.signal.windows import NO_SOUND, Cut, Joiner, Window, Windowing, cut_windows
from asdpool.encoders.base import Encoder
from asdpool.encoders.logmel import MAX_RATE
from asdpool.encoders.registry import layer_to_load, load_encoder, views_of
from asdpool.encoders.views import default_poolings
from asdpool.pipeline.presets import EncoderKey, Preset, check_members
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.settings import Settings
from asdpool.pipeline.vectors import Vectors, pool_sources

_MEASURED = 15  # recordings that decide the default window, rate and channels
_JITTER = 1.1  # clips this much longer than the median are meant to be as long
_SHORT = 0.5  # seconds, which hold one or two frames of the fine view, so each member is noisy
_UNHEARD = 1 / 3  # of a window's power, which may lie above all that the references hold
# For one window, NumPy is done before the kernels are set up.
_SIMPLE = {"none mean": partial(np.mean, axis=0, dtype=float), "none max": partial(np.max, axis=0)}
_FEW_SAMPLES = 2**15  # in a window, which is then done sooner than handed to a thread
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
    issue: Literal["unreadable", "unusable"] = "unreadable"  # what the error makes it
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
    follows_lengths: bool  # the window is cut to the references' typical length
    follows_rates: bool  # the encoder runs at the references' typical rate
    follows_fusion: bool  # the members of short windows are averaged
    settings: Sequence[Settings] = ()
    settled: bool = False  # it has followed the references
    channels: int | None = None  # that every recording must have. None if one was chosen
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
                recording.error, recording.issue = str(error), "unusable"
                return recording, None

        threads = min(thread_count(), 8) if self.encoder.parallel_calls else 1
        samples = self.windowing.window * self.sample_rate * (self.channels or 1)
        is_light = samples < _FEW_SAMPLES and not self.encoder.info.weights
        each: Any = map if is_light else partial(map_ahead, ahead=threads, threads=threads)
        # Reading ahead in an iterator would hold back a verdict until the next recording arrives.
        batches = [inputs] if isinstance(inputs, Sequence) else ([source] for source in inputs)
        with progress("Listening", length_hint(inputs) or None) as advance:
            for batch in batches:
                cuts = (cut for source in batch for cut in self.cuts(source))
                if joiner:
                    cuts = ((recording, cut and joiner.fill(cut)) for recording, cut in cuts)
                for recording, items in groupby(each(analyse, cuts), key=lambda item: item[0]):
                    yield recording, (window for _, window in items if window)
                    advance(1)

    def analyse(self, cut: Cut) -> Window | None:
        """Encode and pool one window. None if most of its samples are not numbers."""
        channel = self.windowing.channel
        samples = cut.samples if (valid := cut.valid(channel)).all() else cut.samples[valid]
        if 2 * len(samples) < len(cut.samples):
            return None
        self.check_channels(samples)
        chosen = map(str, range(samples.shape[1])) if channel == ALL else [channel]
        with serial_blas:
            heard = (self._encode(select_channel(samples, n, cut.rate), cut.rate) for n in chosen)
            waves, powers, layers = zip(*heard, strict=True)
            frames = list(zip(*layers, strict=True))  # for each layer, each channel's
            vectors = [rows.reshape(1, -1, rows.shape[2]) for rows in self._pool(frames)]
        signs = Signs.of(samples[cut.borrowed :], channel, cut.own_scale)
        return Window(
            start=(cut.start + cut.borrowed) / cut.rate,
            end=cut.end / cut.rate,
            signs=signs,
            fault=signs.fault(self.usual_signs),
            frames=np.concatenate(frames[0], axis=1),
            vectors=vectors,
            waves=list(waves),
            loudness=Loudness(np.mean(powers, axis=0)),
            cut=cut,
            encoder_rate=self.sample_rate,
        )

    def check_channels(self, samples: Wave) -> None:
        """Refuse other channels than the references'. Copies of one channel are still mono."""
        check_channel(self.windowing.channel, count := samples.shape[1])
        if self.channels in (None, count):
            return
        if self.channels != 1 or (samples != samples[:, :1]).any():
            raise ClipError(
                f"its number of channels is {count}, and the references' {self.channels}; record "
                "them alike, or fit with --channel 0 to hear only the first"
            )

    def _encode(self, wave: Wave, rate: int) -> tuple[Wave, NDArray[np.float64], list[Wave]]:
        """One channel's wave as it is compared, its powers as recorded, and each layer's frames."""
        prepared = self.encoder.prepare(wave, rate)
        is_faster = self.follows_rates and self.sample_rate < min(FLAT_SHARE * rate, MAX_RATE)
        if is_faster and prepared.var() < (1 - _UNHEARD) * wave.var() and wave.std() > FLOOR:
            raise ClipError(
                f"much of its sound lies above the {self.sample_rate / 2:g} Hz that the references "
                f"hold; fit on recordings at {rate} Hz, or with --sample-rate {self.sample_rate} "
                "to ignore that sound"
            )
        loudness = Loudness.of(prepared, self.sample_rate)
        if self.ignore_gain:
            wave, prepared = loudness.levelled(wave), loudness.levelled(prepared)
        return wave, loudness.powers, self.encoder.frames_of(prepared, self.layers)

    def _pool(self, frames: Sequence[Sequence[Wave]]) -> list[Vectors]:
        """Each member's vectors, with a row for each channel."""
        poolers = self.recipe.poolers
        steps = [_SIMPLE.get(f"{pooler.preprocessing} {pooler.pooling}") for pooler in poolers]
        if all(steps) and not self.model_only:  # whose vectors have the kernels' rounding
            pairs = zip(filter(None, steps), poolers, strict=True)
            return [np.array(list(map(step, frames[p.source])), np.float32) for step, p in pairs]
        vectors = pool_sources(frames, poolers, ["a window"] * len(frames[0]))
        return [vectors[pooler] for pooler in poolers]

    def cuts(self, source: Input) -> Iterator[tuple[RecordingInfo, Cut | None]]:
        """A recording's windows, each with its info. None stands for what cannot be read."""
        info, digest = RecordingInfo(source, self.windowing.channel), hashlib.sha256()
        try:
            with source.open(self.csv_rate, info.channel, self.columns) as recording:
                check_channel(info.channel, recording.channels)
                info.sample_rate, info.lossy = recording.sample_rate, bool(recording.lossy)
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
        """The same inputs, and this front end with their columns and their typical form."""
        first = inputs if isinstance(inputs, Sequence) else list(islice(inputs, _MEASURED))
        files = (source.file for source in first if source.file)
        columns = self.columns or first_columns(files, self.csv_rate, self.windowing.channel)
        measured = [] if self.settled else first[:: math.ceil(len(first) / _MEASURED)]
        openings = [cut for source in measured if (cut := next(self.cuts(source))[1])]
        settled = replace(self._like(openings) if openings else self, settled=True, columns=columns)
        return first if first is inputs else chain(first, inputs), settled

    def _like(self, openings: Sequence[Cut]) -> "FrontEnd":
        """With the usual length, rate and channels of these, as far as the user chose none."""
        windowing, encoder, channels = self.windowing, self.encoder, None
        usual = median_high(lengths := [cut.end / cut.rate for cut in openings])
        if self.follows_lengths:
            windowing = windowing.at_most(max(n for n in lengths if n <= _JITTER * usual))
        if self.follows_rates:
            rate = min(round(median_high(cut.rate for cut in openings)), MAX_RATE)
            encoder = load_encoder(encoder.info.name, layer=encoder.info.layer, sample_rate=rate)
        if windowing.channel in (AUTO, ALL):
            channels = median_high(cut.samples.shape[1] for cut in openings)
            windowing = replace(windowing, channel=ALL) if channels > 1 else windowing
        like = replace(self, windowing=windowing, encoder=encoder, channels=channels)
        if self.follows_fusion and usual < _SHORT:
            return replace(like, settings=[replace(s, fusion="sd-mean") for s in self.settings])
        return like
