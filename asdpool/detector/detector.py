"""The library's `fit` and `detect`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from asdpool.audio.channels import parse_channel
from asdpool.audio.waves import whole_rate
from asdpool.common.errors import AsdpoolError, Note, warn
from asdpool.common.files import StrPath, write_file
from asdpool.common.layers import LayerChoice, parse_layers
from asdpool.detector import upkeep
from asdpool.detector.alarms.events import Detection
from asdpool.detector.archive import Archive, Revision, read_archive, write_archive
from asdpool.detector.calibration.blocks import check_block
from asdpool.detector.calibration.calibrated import Calibrated
from asdpool.detector.calibration.stretches import Grouping
from asdpool.detector.calibration.target import Aim
from asdpool.detector.core import DetectorCore
from asdpool.detector.defaults import DEFAULT_RATE, DEFAULT_RULE, DEFAULT_WINDOW, given
from asdpool.detector.learning import learn
from asdpool.detector.references import Finding
from asdpool.detector.report import assessment, description
from asdpool.detector.signal.inputs import Audios, list_inputs, with_groups
from asdpool.detector.signal.layers import Ears
from asdpool.detector.signal.lengths import follow_lengths
from asdpool.detector.signal.loudness import no_profiles
from asdpool.detector.signal.windows import MIN_WINDOW, Windowing
from asdpool.encoders.options import EncoderOptions, options_among
from asdpool.encoders.registry import layer_to_load, views_of
from asdpool.encoders.weights import unpinned_copy
from asdpool.pipeline.presets import choose_settings, preferred_layers
from asdpool.score.calibration import check_false_alarm_rate


class Detector(DetectorCore):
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
    false_alarms
        A budget instead: ``"1/day"``, ``"N/hour"`` or ``"N/week"`` of running time. The recordings
        of one call are then one stream, in which an alarm is raised by sound that lasts.
    threshold
        A score of your own, which overrides the one that is calibrated.
    window, hop
        The length of a window, and the step between windows (by default the same), in seconds.
        Unless a window is given, it follows references that are shorter than 10 s.
    rule
        ``"M/N"``: an alarm needs M abnormal windows among N in a row. A budget chooses its own.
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
        The rate in force: the one asked for, or the lowest that the references support. Under
        a budget or a given threshold, the threshold's p-value.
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
        false_alarm_rate: float = DEFAULT_RATE,
        *,
        false_alarms: str | None = None,
        threshold: float | None = None,
        window: float = DEFAULT_WINDOW,
        hop: float | None = None,
        rule: str = DEFAULT_RULE,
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
        check_false_alarm_rate(false_alarm_rate)
        self._aim = Aim().changed(given(false_alarm_rate), false_alarms, threshold, given(rule))
        choose = choose_settings(preset, overrides)
        layers = parse_layers(layer) or preferred_layers(preset, overrides)(encoder)
        layers = layers or views_of(encoder)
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
        return self._learn(normal, sample_rate, skip_bad, None, off, groups)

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
        return self._learn(normal, sample_rate, skip_bad, self._fitted(), off, groups)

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
        """`detect`, yielding each result when it is ready. An iterator is read only as needed.

        Under a budget, an abnormal recording waits for the next few, which decide about it.
        """
        self.parts()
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

    def describe(self) -> str:
        """One line on what the detector holds and promises."""
        settings, encoder = (self._settings, *self._fused), self.encoder.info.name
        return description.one_line(self._fitted(), encoder, self._ears.layers, settings)

    def info(self) -> dict[str, Any]:
        """What the detector holds: its arguments, settings, calibration and recordings."""
        settings = [one.to_json() for one in (self._settings, *self._fused)]
        own = {"name": self.name, **self._arguments()}
        own |= {"sample_rate": self.encoder.info.sample_rate, "settings": settings}
        return own | description.contents(self._fitted())

    def write_report(self, detections: Sequence[Detection], path: StrPath) -> None:
        """Write a self-contained page that shows and plays the alarms among `detections`."""
        from asdpool.detector.report.page import detections_page  # matplotlib is slow to import
        from asdpool.report.page import check_replaceable

        check_replaceable(Path(path))
        channel, rate = self.windowing.channel, self.encoder.info.sample_rate
        page = detections_page(
            detections,
            name=self.name,
            notes=self._fitted().notes,
            threshold=self.threshold_,
            budget=self.false_alarms,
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
        false_alarms: str | None = None,
        threshold: float | None = None,
        rule: str | None = None,
        csv_rate: float | None = None,
        name: str | None = None,
    ) -> Self:
        """Open a saved detector. `weights` says where its encoder's weights are now."""
        Aim().changed(false_alarm_rate, false_alarms, threshold, rule)  # no fault of the file's
        archive = read_archive(Path(path))
        new = {"weights": weights, "csv_rate": csv_rate, "name": name}
        arguments = {**archive.arguments, **{k: v for k, v in new.items() if v is not None}}
        try:
            stored = Aim.taken_from(arguments)
            detector = cls(device=device, **arguments)
            copy = None if arguments.get("weights") else unpinned_copy(archive.encoder.name)
            if copy and detector.encoder.info.weights != archive.encoder.weights:
                arguments["weights"] = copy
                detector = cls(device=device, **arguments)
            detector._aim = aim = stored.changed(false_alarm_rate, false_alarms, threshold, rule)
            archive.check_encoder(detector.encoder.info)
            detector._settings, detector._fused = archive.settings, list(archive.fused)
            detector._stored, detector._off = archive.revision, archive.off
            detector._grouping = Grouping((archive.grouping or Grouping()).how)
            detector._calibrate(archive.references, archive.grouping)
        except (AsdpoolError, TypeError) as error:
            raise AsdpoolError(f"{path}: {error}") from error
        asked = false_alarm_rate, false_alarms, threshold, aim.budget and rule
        if all(one is None for one in asked):
            warn(*(note.about(str(path)) for note in archive.moved(detector.threshold_)))
        else:
            warn(*detector._fitted().notes)
        return detector

    def _arguments(self) -> dict[str, Any]:
        return {
            **self._encoder_arguments,
            **asdict(self.windowing),
            **self._aim.to_json(),
            "block": self._block,
            **({"ignore_gain": True} if self._ears.ignore_gain else {}),
            **({"csv_rate": self._csv_rate} if self._csv_rate else {}),
            **({"name": self._name} if self._name else {}),
        }

    def _learn(
        self,
        normal: Audios,
        rate: int | None,
        skip_bad: bool,
        before: Calibrated | None,
        off: Audios | None,
        groups: Iterable[object] | None,
    ) -> Self:
        own_rate = self.encoder.info.sample_rate
        inputs = with_groups(list_inputs(normal, rate, default_rate=own_rate, normal=True), groups)
        stopped = None if off is None else list_inputs(off, rate, default_rate=own_rate)
        if self._longest and not before:
            self._calibrated = None  # it belongs to the old window
            inputs, self.windowing = follow_lengths(inputs, self._longest, self._csv_rate)
            check_block(self._block, self.windowing.window)
        recipe, window = self._recipe, self.windowing.window
        lesson = learn(
            inputs, stopped, before, self._stream, recipe=recipe, window=window, skip_bad=skip_bad
        )
        grouping = upkeep.regrouping(before, lesson.references) if before else self._grouping
        fitted = self._calibrate(lesson.references, grouping)
        self._off = np.concatenate([self._off if before else no_profiles(), *lesson.off])
        self._updated, self.audit_ = bool(before), lesson.findings + fitted.outliers()
        warn(*(Note(str(one), one.issue) for one in self.audit_), *lesson.notes(fitted, own_rate))
        return self
