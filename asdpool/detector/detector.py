"""The library's `fit` and `detect`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from operator import length_hint
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.common.files import StrPath, write_file
from asdpool.common.layers import LayerChoice, layer_to_load, name_layers, parse_layers
from asdpool.common.progress import progress
from asdpool.detector import assessment, notes, upkeep
from asdpool.detector.archive import Archive, Revision, read_archive, write_archive
from asdpool.detector.bandwidth import Calibrations
from asdpool.detector.blocks import check_block
from asdpool.detector.calibration import Calibrated
from asdpool.detector.events import Detection
from asdpool.detector.inputs import Audios, Input, list_inputs, with_groups
from asdpool.detector.judge import Judge
from asdpool.detector.lengths import DEFAULT_WINDOW, follow_lengths
from asdpool.detector.loudness import no_profiles
from asdpool.detector.references import Finding, Reference, audit_references
from asdpool.detector.rule import AlarmRule
from asdpool.detector.sources import Ears
from asdpool.detector.stops import hear_off
from asdpool.detector.stretches import Grouping
from asdpool.detector.windows import MIN_WINDOW, Take, Window, Windowing, stream_takes
from asdpool.extract.channels import parse_channel
from asdpool.extract.encoders.options import EncoderOptions, options_among
from asdpool.extract.waves import whole_rate
from asdpool.pipeline.presets import choose_settings, preferred_layers
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.settings import LATER_FIELDS
from asdpool.score.calibration import check_false_alarm_rate


class Detector:
    """Learns what a machine normally sounds like, and raises calibrated alarms.

    This is triage, not a safety system. Recordings are given as paths of files, folders or
    manifests, as arrays of (samples,) or (samples, channels), or as ``(array, rate)`` pairs.

    Parameters
    ----------
    encoder, weights, device, layer, precision, sample_rate
        As for `asdpool.extract.load_encoder`. Several layers, such as ``[2, 4]``, are fused, as
        those of ``spectra`` are by default.
    preset
        ``"robust"``, ``"paper"``, or the path of a sweep's ``best.json``.
    false_alarm_rate
        The share of normal recordings, as long as the references, that may raise an alarm.
    window, hop
        The length of a window, and the step between windows (by default the same), in seconds.
        Unless a window is given, it follows references that are shorter than 10 s.
    rule
        ``"M/N"``: an alarm needs M abnormal windows among N in a row.
    block
        Calibrate on blocks of this many seconds, not on whole recordings.
    group
        Which references are held out together: ``"auto"``, each ``"folder"``, or ``"none"``.
    channel
        A channel's number, ``"mix"`` or ``"cancel"``.
    csv_rate
        The sample rate of tables of samples that have no time column, in Hz.
    ignore_gain
        Bring every window to one level first, and report that level apart. Faults that are only
        louder or quieter then go unheard.
    name
        The machine's name, for the page. By default it is that of the detector's file.
    **overrides
        Single fields of the preset to replace, such as ``pool="max"``.

    Attributes
    ----------
    audit_ : list of Finding
        What the last `fit` or `update` found wrong with its recordings, and what it did.
    false_alarm_rate_ : float
        The rate in force: the one asked for, or the lowest that the references support.
    threshold_ : float
        The score above which a recording raises an alarm.

    Examples
    --------
    >>> normal = list(np.random.default_rng(0).normal(0, 0.05, (19, 16_000)))
    >>> whistle = normal[0] + 0.05 * np.sin(np.arange(16_000))
    >>> Detector().fit(normal, 16_000).predict([whistle], 16_000)
    array([1])
    """

    def __init__(
        self,
        encoder: str = "logmel",
        preset: StrPath = "robust",
        false_alarm_rate: float = 0.05,
        *,
        window: float = DEFAULT_WINDOW,
        hop: float | None = None,
        rule: str = "1/1",
        block: float | None = None,
        group: str = "auto",
        channel: int | str = 0,
        csv_rate: float | None = None,
        weights: StrPath | None = None,
        device: str = EncoderOptions.device,
        layer: LayerChoice = None,
        precision: str = EncoderOptions.precision,
        sample_rate: int | None = None,
        ignore_gain: bool = False,
        name: str | None = None,
        **overrides: object,
    ) -> None:
        options = options_among(locals())
        self._calibrated: Calibrated | None = None
        self.false_alarm_rate, self.rule = false_alarm_rate, str(AlarmRule.parse(rule))
        choose = choose_settings(preset, overrides)
        layers = parse_layers(layer) or preferred_layers(preset, overrides)(encoder)
        follows, window = window is DEFAULT_WINDOW, +window  # as a plain number
        self.windowing = Windowing(window, window if hop is None else hop, parse_channel(channel))
        self._longest, self._grouping = self.windowing if follows else None, Grouping(group)
        check_block(block, MIN_WINDOW if follows else window)
        self._block, self._csv_rate = block, whole_rate(csv_rate)
        self._stored: Revision | None = None  # the file that this was last read from or written to
        self._updated = False  # since then
        self._name = None if name is None else str(name).strip()
        self._ears = replace(Ears.load(encoder, layers, options), ignore_gain=bool(ignore_gain))
        self._off = no_profiles()
        self.encoder, several = self._ears.encoder, len(self._ears.layers) > 1
        options["layer"] = list(self._ears.layers) if several else layer_to_load(encoder, layers)
        del options["device"]  # chosen anew wherever the detector is loaded
        options["weights"] = None if weights is None else os.path.abspath(weights)
        self._encoder_arguments = {"encoder": encoder, **options}
        self._keys = self._ears.keys(self.windowing.channel)
        self._settings, *self._fused = choose(self._keys)  # the first layer's, and the others'
        self.audit_: list[Finding] = []

    @property
    def name(self) -> str | None:
        """The machine's name: the one given, or else that of the detector's file."""
        return self._name or (self._stored.path.stem if self._stored else None)

    @property
    def false_alarm_rate(self) -> float:
        """The rate that was asked for. Setting it calibrates a fitted detector again."""
        return self._rate

    @false_alarm_rate.setter
    def false_alarm_rate(self, rate: float) -> None:
        check_false_alarm_rate(rate)
        self._rate = rate
        if self._calibrated:
            warn(*self._calibrate(self._calibrated.references, self._calibrated.grouping).notes)

    def fit(
        self,
        normal: Audios,
        sample_rate: int | None = None,
        *,
        skip_bad: bool = False,
        off: Audios | None = None,
        groups: Iterable[object] | None = None,
    ) -> Self:
        """Audit the normal recordings and calibrate on them. `sample_rate` is that of arrays.

        A file that cannot be read is an error, or with `skip_bad` a finding of the audit. `off` is
        recordings of the stopped machine; what sounds like them gets the status ``off``.
        `groups` has a label for each recording; those with the same are held out together.
        """
        return self._learn(normal, sample_rate, skip_bad, [], off, groups)

    def update(
        self,
        normal: Audios,
        sample_rate: int | None = None,
        *,
        skip_bad: bool = False,
        off: Audios | None = None,
        groups: Iterable[object] | None = None,
    ) -> Self:
        """Add recordings, such as a false alarm, without encoding the old ones again.

        They are taken to be normal on your word, so none is dropped as an outlier.
        """
        return self._learn(normal, sample_rate, skip_bad, self._fitted().references, off, groups)

    def remove(self, recordings: Audios, sample_rate: int | None = None) -> Self:
        """Take out references, given by their files or folders, which may be gone, or by sound."""
        listed = partial(
            list_inputs, sample_rate=sample_rate, default_rate=self.encoder.info.sample_rate
        )
        kept = upkeep.without(
            self._fitted().references, recordings, lambda one: self._stream(listed(one))
        )
        fitted = self._calibrate(kept, upkeep.regrouping(self._fitted(), kept))
        self._updated, self.audit_ = True, fitted.outliers()
        warn(*(Note(str(finding), finding.issue) for finding in self.audit_), *fitted.notes)
        return self

    def assess(
        self,
        normal: Audios,
        faulty: Audios,
        sample_rate: int | None = None,
        *,
        skip_bad: bool = False,
    ) -> assessment.Assessment:
        """The AUC on known recordings, and the faults caught and false alarms at each threshold."""
        heard = (self.detect(own, sample_rate, skip_bad=skip_bad) for own in (normal, faulty))
        return assessment.assess(self._fitted(), *heard)

    def detect(
        self, recordings: Audios, sample_rate: int | None = None, *, skip_bad: bool = False
    ) -> list[Detection]:
        """Each recording's score, p-value and status, with the times and reasons of its alarms.

        A file that cannot be read is an error, or with `skip_bad` gets the status ``error``. But
        an alarm in what could be read of it stands, with the `error` beside it.
        """
        return list(self.iter_detect(recordings, sample_rate, skip_bad=skip_bad))

    def iter_detect(
        self, recordings: Audios, sample_rate: int | None = None, *, skip_bad: bool = False
    ) -> Iterator[Detection]:
        """`detect`, yielding each result when it is ready. An iterator is read only as needed."""
        if not self._fitted().rate:
            raise AsdpoolError(
                "this detector gives scores but no alarms: calibrating needs three recordings "
                "or blocks; add more normal sound"
            )
        return self._listen(recordings, sample_rate, skip_bad, verdicts=True)

    def anomaly_score(
        self, recordings: Audios, sample_rate: int | None = None
    ) -> NDArray[np.float64]:
        """One score for each recording. Higher is more anomalous."""
        heard = self._listen(recordings, sample_rate, False, verdicts=False)
        return np.array([one.anomaly_score for one in heard], np.float64)

    def predict(self, recordings: Audios, sample_rate: int | None = None) -> NDArray[np.int64]:
        """1 for each recording that raises an alarm or shows a sensor fault, else 0."""
        return np.array([one.alarm for one in self.detect(recordings, sample_rate)], np.int64)

    @property
    def false_alarm_rate_(self) -> float:
        return self._fitted().rate

    @property
    def threshold_(self) -> float:
        return self._fitted().threshold

    def describe(self) -> str:
        """One line on what the detector holds and promises."""
        fitted = self._fitted()
        windows = sum(len(one.spans) for one in fitted.references)
        later = {
            name: value for name, value in self._settings.to_json().items() if name in LATER_FIELDS
        }
        poolings = " / ".join(one.spec for one in (self._settings, *self._fused))
        parts = [f"{name} {value}" for name, value in ({"pooling": poolings} | later).items()]
        method = ", ".join([name_layers(self._ears.layers)] * bool(self._fused) + parts)
        return (
            f"{self.encoder.info.name}, {method}, {windows} windows of "
            f"{len(fitted.references)} recordings; calibrated on {fitted.basis} "
            f"for a false-alarm rate of {fitted.rate:.3g} per {fitted.seconds:.3g} s"
        )

    def info(self) -> dict[str, Any]:
        """What the detector holds: its arguments, settings, calibration and recordings."""
        settings = [one.to_json() for one in (self._settings, *self._fused)]
        own = {"name": self.name, **self._arguments()}
        own |= {"sample_rate": self.encoder.info.sample_rate, "settings": settings}
        return own | upkeep.contents(self._fitted())

    def write_report(self, detections: Sequence[Detection], path: StrPath) -> None:
        """Write a self-contained page that shows and plays the alarms among `detections`."""
        from asdpool.detector.page import detections_page  # matplotlib is slow to import
        from asdpool.report.page import check_replaceable

        check_replaceable(Path(path))
        channel, rate = self.windowing.channel, self.encoder.info.sample_rate
        page = detections_page(
            detections,
            name=self.name,
            notes=self._fitted().notes,
            threshold=self.threshold_,
            description=self.describe(),
            channel=channel,
            rate=rate,
            csv_rate=self._csv_rate,
        )
        write_file(Path(path), page)

    def save(self, path: StrPath) -> None:
        """Write the detector to exactly `path`, atomically.

        After `update`, it is an error if another process has replaced the file since it was read.
        """
        references = self._fitted().references
        arguments = self._arguments()
        archive = Archive(arguments, self.encoder.info, self._settings, references, self.threshold_)
        archive = replace(
            archive, grouping=self._fitted().grouping, fused=self._fused, off=self._off
        )
        before, existed = self._stored, os.path.exists(path)
        self._stored = write_archive(Path(path), archive, before if self._updated else None)
        self._updated = False
        if existed and (not before or before.path != self._stored.path):
            text = "replaced the detector that was there; fit --update adds to one instead"
            warn(Note(text, "replaced").about(str(path)))

    @classmethod
    def load(
        cls,
        path: StrPath,
        *,
        weights: StrPath | None = None,
        device: str = EncoderOptions.device,
        false_alarm_rate: float | None = None,
        rule: str | None = None,
        csv_rate: float | None = None,
        name: str | None = None,
    ) -> Self:
        """Open a saved detector. `weights` says where its encoder's weights are now."""
        archive = read_archive(Path(path))
        given = {"weights": weights, "false_alarm_rate": false_alarm_rate, "rule": rule}
        given |= {"csv_rate": csv_rate, "name": name}
        arguments = {**archive.arguments, **{k: v for k, v in given.items() if v is not None}}
        try:
            detector = cls(device=device, **arguments)
            archive.check_encoder(detector.encoder.info)
            detector._settings, detector._fused = archive.settings, list(archive.fused)
            detector._stored, detector._off = archive.revision, archive.off
            detector._grouping = Grouping((archive.grouping or Grouping()).how)
            detector._calibrate(archive.references, archive.grouping)
        except (AsdpoolError, TypeError) as error:
            raise AsdpoolError(f"{path}: {error}") from error
        if false_alarm_rate is None:
            warn(*(note.about(str(path)) for note in archive.moved(detector.threshold_)))
        else:
            warn(*detector._fitted().notes)
        return detector

    @property
    def _recipe(self) -> Recipe:
        return Recipe.of([self._settings, *self._fused], self._keys)

    def _arguments(self) -> dict[str, Any]:
        return {
            **self._encoder_arguments,
            **asdict(self.windowing),
            "false_alarm_rate": self.false_alarm_rate,
            "rule": self.rule,
            "block": self._block,
            **({"ignore_gain": True} if self._ears.ignore_gain else {}),
            **({"csv_rate": self._csv_rate} if self._csv_rate else {}),
            **({"name": self._name} if self._name else {}),
        }

    def _fitted(self) -> Calibrated:
        if self._calibrated is None:
            raise AsdpoolError("the detector has no normal recordings yet; call fit first")
        return self._calibrated

    def _calibrate(
        self, references: Sequence[Reference], grouping: Grouping | None = None
    ) -> Calibrated:
        self._by_rate = Calibrations(
            self._ears, references, self._recipe, self._rate, self._block, grouping
        )
        self._calibrated = self._by_rate.own
        return self._calibrated

    def _stream(self, inputs: Iterable[Input]) -> Iterator[tuple[Take, Iterator[Window]]]:
        return stream_takes(
            inputs, self._ears, self.windowing, self._recipe.poolers, self._csv_rate
        )

    def _learn(
        self,
        normal: Audios,
        rate: int | None,
        skip_bad: bool,
        known: Sequence[Reference],
        off: Audios | None,
        groups: Iterable[object] | None,
    ) -> Self:
        inputs = list_inputs(normal, rate, default_rate=self.encoder.info.sample_rate, normal=True)
        inputs = with_groups(inputs, groups)
        added = upkeep.Additions(self._calibrated if known else None)
        if self._longest and not known:
            self._calibrated = None  # it belongs to the old window
            inputs, self.windowing = follow_lengths(inputs, self._longest, self._csv_rate)
            check_block(self._block, self.windowing.window)
        with progress("Listening", length_hint(inputs) or None) as advance:
            references, findings = audit_references(
                added.watch(self._stream(inputs)), known, advance, vouched=bool(known)
            )
        unreadable = [one for one in findings if one.issue == "unreadable"]
        if unreadable and not skip_bad:
            raise AsdpoolError(some_of([f"{one.recording}: {one.detail}" for one in unreadable]))
        stopped = [self._off if known else no_profiles()]
        if off is not None:
            inputs = list_inputs(off, rate, default_rate=self.encoder.info.sample_rate)
            heard, references = hear_off(self._stream(inputs), references)
            stopped += heard
        if not known:
            drawn = self._recipe.sampling.draw([one.target for one in references])
            references = [references[number] for number in drawn]
        if (windows := sum(len(one.spans) for one in references)) < 2:
            why = f" ({some_of([str(one) for one in findings], 2)})" if findings else ""
            raise AsdpoolError(
                f"a detector needs at least two distinct references, and has {windows} usable "
                f"windows of {self.windowing.window:g} s{why}; give more normal sound"
            )
        grouping = upkeep.regrouping(self._fitted(), references) if known else self._grouping
        fitted = self._calibrate(references, grouping)
        self._updated, self._off = bool(known), np.concatenate(stopped)
        self.audit_ = findings + fitted.outliers()
        warn(*(Note(str(finding), finding.issue) for finding in self.audit_), *fitted.notes)
        warn(
            *added.notes(references), *notes.slow_sensor(references, self.encoder.info.sample_rate)
        )
        warn(*notes.mixed_references(fitted, self.encoder.info.sample_rate))
        return self

    def _listen(
        self, recordings: Audios, rate: int | None, skip_bad: bool, *, verdicts: bool
    ) -> Iterator[Detection]:
        self._fitted()
        rule, window = AlarmRule.parse(self.rule), self.windowing.window
        judge = Judge(self._by_rate, self._ears, rule, window, self._off, verdicts=verdicts)
        inputs = list_inputs(recordings, rate, default_rate=self.encoder.info.sample_rate)
        with progress("Listening", length_hint(inputs) or None) as advance:
            for take, windows in self._stream(inputs):
                yield judge.judge(take, windows, skip_bad)
                advance(1)
