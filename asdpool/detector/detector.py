"""The library's `fit` and `detect`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from asdpool.audio.waves import AUTO, parse_channel, whole_rate
from asdpool.common.errors import AsdpoolError, Note, warn
from asdpool.common.files import StrPath, write_file
from asdpool.common.layers import LayerChoice, parse_layers
from asdpool.common.threads import serial_blas
from asdpool.detector.alarms.events import Detection
from asdpool.detector.archive import FOLLOWED, Archive, Revision, read_archive, write_archive
from asdpool.detector.calibration.outliers import find_outliers
from asdpool.detector.calibration.stretches import Grouping
from asdpool.detector.calibration.target import AlarmTarget
from asdpool.detector.fitted import FittedDetector, fit_detector
from asdpool.detector.fitting import Recordings, forget, learn
from asdpool.detector.plugins import check_plugins, probe
from asdpool.detector.references import Finding
from asdpool.detector.report import assessment, description
from asdpool.detector.signal.frontend import FrontEnd, load_layers
from asdpool.detector.signal.inputs import Audios, list_inputs
from asdpool.detector.signal.windows import Windowing
from asdpool.detector.verdicts import judge_recordings
from asdpool.encoders.base import Encoder
from asdpool.encoders.options import EncoderOptions, options_among
from asdpool.encoders.registry import layer_to_load, views_of
from asdpool.encoders.weights import unpinned_copy
from asdpool.pipeline.presets import choose_settings, default_encoder, preferred_layers
from asdpool.score.calibration import check_false_alarm_rate

_LONGEST_DEFAULT_WINDOW = 10.0


class Detector:
    """Learns what a machine normally sounds like, and raises calibrated alarms.

    This is triage, not a safety system. Recordings are given as paths of files, folders or
    manifests, as arrays of (samples,) or (samples, channels), or as ``(array, rate)`` pairs.

    Parameters
    ----------
    encoder, weights, device, layer, precision, sample_rate
        As for `asdpool.extract.load_encoder`. Several layers, such as ``[2, 4]``, are fused. The
        default is all views of ``spectra``, at the references' own rate.
    preset
        ``"robust"``, ``"paper"``, or the path of a sweep's ``best.json``.
    false_alarm_rate
        The share of normal recordings, as long as the references, that may raise an alarm. By
        default it is 0.05, or the lowest that they support. One that you give is met or refused.
    false_alarms
        A budget instead: ``"1/day"``, ``"N/hour"`` or ``"N/week"`` of running time. The recordings
        of one call are then one stream, in which an alarm is raised by sound that lasts.
    threshold
        A score of your own, which overrides the one that is calibrated.
    window, hop
        The length of a window, and the step between windows (by default the same), in seconds.
        Unless a window is given, it follows references that are shorter than 10 s.
    rule
        ``"M/N"``: an alarm needs M abnormal windows among N in a row. The default is 1/1, but a
        budget chooses its own.
    block
        Calibrate on blocks of this many seconds, not on whole recordings.
    group
        Which references are held out together: ``"auto"``, each ``"folder"``, or ``"none"``.
    channel
        A channel's number, a column's name, ``"all"``, ``"mix"`` or ``"cancel"``. By default every
        channel of audio is heard apart, or the only signal of a table.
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
        The rate in force. Under a budget or a given threshold, the threshold's p-value.
    threshold_ : float
        The score above which a recording raises an alarm. A long one may need more.
    sensitivity_ : dict or None
        The faintest ``tone``, ``hiss`` and ``knocks`` that raise an alarm, in dB against the
        machine, or None for one that never did. It is measured when it is first needed.

    Examples
    --------
    >>> normal = list(np.random.default_rng(0).normal(0, 0.05, (19, 16_000)))
    >>> whistle = normal[0] + 0.05 * np.sin(np.arange(16_000))
    >>> Detector().fit(normal, 16_000).predict([whistle], 16_000)
    array([1])
    """

    def __init__(
        self,
        encoder: str | None = None,
        preset: StrPath = "robust",
        false_alarm_rate: float | None = None,
        *,
        false_alarms: str | None = None,
        threshold: float | None = None,
        window: float | None = None,
        hop: float | None = None,
        rule: str | None = None,
        block: float | None = None,
        group: str = "auto",
        channel: int | str = AUTO,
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
        asked = false_alarm_rate, false_alarms, threshold, rule
        self._target = AlarmTarget(block=block).changed(*asked)
        choose = choose_settings(preset, overrides)
        encoder = default_encoder(preset) if encoder is None else encoder
        chosen = parse_layers(layer) or preferred_layers(preset, overrides)(encoder)
        chosen = chosen or views_of(encoder)
        seconds = _LONGEST_DEFAULT_WINDOW if window is None else window
        windowing = Windowing(seconds, seconds if hop is None else hop, parse_channel(channel))
        self._grouping = Grouping(group)
        loaded, layers = load_layers(encoder, chosen, options)
        hearing = windowing, bool(ignore_gain), whole_rate(csv_rate)
        own_fusion = preset != "robust" or overrides.get("fusion") is not None
        follows_rates = encoder == "spectra" and sample_rate is None
        follows = window is None, follows_rates, encoder == "spectra" and not own_fusion
        self._front_end = FrontEnd(loaded, layers, *hearing, *follows).under(choose)
        options["layer"] = list(layers) if len(layers) > 1 else layer_to_load(encoder, chosen)
        del options["device"]  # chosen anew wherever the detector is loaded
        options["weights"] = None if weights is None else os.path.abspath(weights)
        self._encoder_arguments = {"encoder": encoder, **options}
        self._name = None if name is None else str(name).strip()
        self._fitted: FittedDetector | None = None
        self._file: Path | None = None  # that this was last read from or written to
        self._base: Revision | None = None  # what it held then, unless this was fitted anew since
        self.audit_: list[Finding] = []

    @property
    def encoder(self) -> Encoder:
        """The encoder. `fit` may bring it to the references' rate."""
        return (self._fitted.front_end if self._fitted else self._front_end).encoder

    @property
    def name(self) -> str | None:
        """The machine's name: the one given, or else that of the detector's file."""
        return self._name or (self._file.stem if self._file else None)

    @property
    def false_alarm_rate(self) -> float:
        """The rate that was asked for. Setting it calibrates a fitted detector again."""
        return self._target.rate

    @false_alarm_rate.setter
    def false_alarm_rate(self, rate: float) -> None:
        check_false_alarm_rate(rate)
        self._retarget(self._target.changed(rate))

    @property
    def false_alarms(self) -> str | None:
        """The budget, such as ``"1/day"``. Setting it calibrates a fitted detector again."""
        return str(self._target.budget) if self._target.budget else None

    @false_alarms.setter
    def false_alarms(self, budget: str | None) -> None:
        self._retarget(replace(self._target, budget=None).changed(false_alarms=budget))

    @property
    def rule(self) -> str:
        """The rule in force: the one given, the one calibrated for a budget, or ``"1/1"``."""
        return str(self._fitted.calibration.rule if self._fitted else self._target.rule or "1/1")

    @rule.setter
    def rule(self, rule: str) -> None:
        self._retarget(self._target.changed(rule=str(rule)))

    @property
    def fitted_(self) -> FittedDetector:
        """What `fit` made. It is private to asdpool, and may change with any release."""
        if self._fitted is None:
            raise AsdpoolError("the detector has no normal recordings yet; call fit first")
        return self._fitted

    @property
    def false_alarm_rate_(self) -> float:
        found = self.fitted_.calibration
        return found.rate if self._target.by_rate else found.p_value(found.threshold)

    @property
    def threshold_(self) -> float:
        return self.fitted_.calibration.threshold

    @property
    def sensitivity_(self) -> dict[str, int | None] | None:
        return next((dict(found.levels) for found in self.fitted_.sensitivities), None)

    def fit(
        self,
        normal: Audios,
        sample_rate: int | None = None,
        *,
        skip_bad: bool = False,
        off: Audios | None = None,
        groups: Iterable[object] | None = None,
        force: bool = False,
    ) -> Self:
        """Audit the normal recordings and calibrate on them. `sample_rate` is that of arrays.

        A file that cannot be read is an error, or with `skip_bad` a finding of the audit. `off` is
        recordings of the stopped machine; what sounds like them gets the status ``off``.
        `groups` has a label for each recording; those with the same are held out together.
        `force` learns what is otherwise refused, such as files named like faults.
        """
        given = Recordings(normal, sample_rate, skip_bad, off, groups, force)
        return self._adopt(*learn(given, self._front_end, self._target, self._grouping), new=True)

    def update(
        self,
        normal: Audios,
        sample_rate: int | None = None,
        *,
        skip_bad: bool = False,
        off: Audios | None = None,
        groups: Iterable[object] | None = None,
        force: bool = False,
    ) -> Self:
        """Add recordings, such as a false alarm, without encoding the old ones again.

        None is dropped as an outlier, but one that sounds like a fault needs `force`.
        """
        given, old = Recordings(normal, sample_rate, skip_bad, off, groups, force), self.fitted_
        grouping = old.calibration.grouping
        return self._adopt(*learn(given, old.front_end, self._target, grouping, old))

    def remove(self, recordings: Audios, sample_rate: int | None = None) -> Self:
        """Take out references, given by their files or folders, which may be gone, or by sound."""
        return self._adopt(forget(self.fitted_, recordings, sample_rate), [])

    def assess(
        self,
        normal: Audios,
        faulty: Audios,
        sample_rate: int | None = None,
        *,
        skip_bad: bool = False,
    ) -> assessment.Assessment:
        """The AUC on known recordings, and the faults caught and false alarms at each threshold."""
        self.fitted_.check_calibrated()
        in_order = bool(self._target.budget)
        good, bad = (list_inputs(kind, sample_rate, in_order=in_order) for kind in (normal, faulty))
        return assessment.assess(self.fitted_, good, bad, skip_bad=skip_bad)

    def detect(
        self, recordings: Audios, sample_rate: int | None = None, *, skip_bad: bool = False
    ) -> list[Detection]:
        """Each recording's score, p-value and status, with the times and reasons of its alarms.

        A file that cannot be read is an error, or with `skip_bad` gets the status ``error``. But
        an alarm in what could be read of it stands, with the `error` beside it.
        """
        with serial_blas:  # once, and not anew for each window
            return list(self.iter_detect(recordings, sample_rate, skip_bad=skip_bad))

    def iter_detect(
        self, recordings: Audios, sample_rate: int | None = None, *, skip_bad: bool = False
    ) -> Iterator[Detection]:
        """`detect`, yielding each result when it is ready. An iterator is read only as needed.

        Under a budget, an abnormal recording waits for the next few, which decide about it.
        """
        self.fitted_.check_calibrated()
        inputs = list_inputs(recordings, sample_rate, in_order=bool(self._target.budget))
        return judge_recordings(self.fitted_, inputs, skip_bad=skip_bad, scores_only=False)

    def anomaly_score(
        self, recordings: Audios, sample_rate: int | None = None
    ) -> NDArray[np.float64]:
        """One score for each recording. Higher is more anomalous."""
        inputs = list_inputs(recordings, sample_rate, in_order=bool(self._target.budget))
        detections = judge_recordings(self.fitted_, inputs, skip_bad=False, scores_only=True)
        return np.array([detection.anomaly_score for detection in detections], np.float64)

    def predict(self, recordings: Audios, sample_rate: int | None = None) -> NDArray[np.int64]:
        """1 for each recording that is an ``alarm``, a ``sensor-fault`` or ``quiet``, else 0."""
        return np.array([found.alarm for found in self.detect(recordings, sample_rate)], np.int64)

    def describe(self) -> str:
        """One line on what the detector holds and promises."""
        return description.one_line(self.fitted_)

    def info(self) -> dict[str, Any]:
        """What the detector holds: its arguments, settings, calibration and recordings."""
        return {"name": self.name, **self._arguments(), **description.contents(self.fitted_)}

    def write_report(self, detections: Sequence[Detection], path: StrPath) -> None:
        """Write a self-contained page that shows and plays the alarms among `detections`."""
        from asdpool.detector.report.page import detections_page  # matplotlib is slow to import
        from asdpool.report.page import check_replaceable

        check_replaceable(Path(path), "detect")
        write_file(Path(path), detections_page(self.fitted_, self.name, detections))

    def save(self, path: StrPath) -> None:
        """Write the detector to `path`, atomically. Another that is there is kept as NAME.1.asd.

        It is an error if another process has changed the file since this was read from it.
        """
        fitted, grouping = self.fitted_, self.fitted_.calibration.grouping
        method = self._arguments(), self.encoder.info, fitted.front_end.settings
        followed = {name: getattr(fitted.front_end, name) for name in FOLLOWED}
        checks = followed, list(probe(fitted)), fitted.sensitivities
        archive = Archive(*method, fitted.references, fitted.off, grouping, *checks)
        self._base = write_archive(Path(path), archive, self._base)
        self._file = self._base[0]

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
        asked = false_alarm_rate, false_alarms, threshold, rule
        AlarmTarget().changed(*asked)  # checked first, so that the error does not blame the file
        archive, revision = read_archive(Path(path))
        new = {"weights": weights, "csv_rate": csv_rate, "name": name}
        arguments = {**archive.arguments, **{k: v for k, v in new.items() if v is not None}}
        try:
            target = (stored := AlarmTarget.pop_from(arguments)).changed(*asked)
            detector = cls(device=device, **arguments)
            copy = None if arguments.get("weights") else unpinned_copy(archive.encoder.name)
            if copy and detector.encoder.info.weights != archive.encoder.weights:
                arguments["weights"] = copy
                detector = cls(device=device, **arguments)
            archive.check_encoder(detector.encoder.info)
            front_end = detector._front_end
            front_end = replace(front_end, settings=archive.settings, follows_fusion=False)
            first, grouping = stored if front_end.recipe.own_code else target, archive.grouping
            hearing = replace(front_end, settled=True, **archive.followed)
            fitted = fit_detector(hearing, archive.references, archive.off, first, grouping)
            fitted = replace(fitted, measured=archive.sensitivities)
            check_plugins(fitted, archive.probe, archive.threshold)
            fitted = fitted if first == target else fitted.with_target(target)
        except (AsdpoolError, TypeError) as error:
            raise AsdpoolError(f"{path}: {error}") from error
        detector._front_end, detector._target, detector._fitted = front_end, target, fitted
        detector._grouping, detector._base = grouping or Grouping(), revision
        detector._file = revision[0]
        if any(given is not None for given in (*asked[:3], target.budget and rule)):
            warn(*fitted.calibration.notes)
        return detector

    def _arguments(self) -> dict[str, Any]:
        front_end = self.fitted_.front_end
        optional = {"ignore_gain": front_end.ignore_gain, "csv_rate": front_end.csv_rate}
        optional["sample_rate"] = front_end.follows_rates and front_end.sample_rate
        given = {key: value for key, value in (optional | {"name": self._name}).items() if value}
        method = self._encoder_arguments | asdict(front_end.windowing)
        return method | self._target.to_json() | given

    def _retarget(self, target: AlarmTarget) -> None:
        self._fitted, self._target = self._fitted and self._fitted.with_target(target), target
        warn(*self._fitted.calibration.notes if self._fitted else ())

    def _adopt(self, fitted: FittedDetector, findings: list[Finding], new: bool = False) -> Self:
        self.audit_ = [*findings, *find_outliers(fitted.calibration, fitted.front_end.recipe)]
        self._fitted, self._base = fitted, None if new else self._base
        warn(*(Note(str(found), found.issue) for found in self.audit_), *fitted.calibration.notes)
        return self
