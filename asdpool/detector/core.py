"""What keeps a detector's calibration in step with its references and its aim."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import length_hint

from asdpool.common.errors import AsdpoolError, warn
from asdpool.common.progress import progress
from asdpool.detector.alarms.events import Detection
from asdpool.detector.calibration.bandwidth import Calibrations
from asdpool.detector.calibration.calibrated import Calibrated
from asdpool.detector.calibration.stretches import Grouping
from asdpool.detector.calibration.target import Aim
from asdpool.detector.defaults import DEFAULT_RULE
from asdpool.detector.judge import Judge
from asdpool.detector.parts import DetectorParts
from asdpool.detector.references import Reference
from asdpool.detector.signal.inputs import Audios, Input, list_inputs
from asdpool.detector.signal.layers import Ears
from asdpool.detector.signal.loudness import Profile
from asdpool.detector.signal.windows import Joiner, Take, Window, Windowing, stream_takes
from asdpool.pipeline.presets import EncoderKey
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.settings import Settings
from asdpool.score.calibration import check_false_alarm_rate


class DetectorCore:
    """The part of `Detector` that calibrates and listens. Its constructor sets the fields."""

    windowing: Windowing
    _aim: Aim
    _ears: Ears
    _keys: Sequence[EncoderKey]
    _settings: Settings
    _fused: list[Settings]
    _block: float | None
    _csv_rate: int | None
    _off: Profile
    _calibrated: Calibrated | None = None

    @property
    def false_alarm_rate(self) -> float:
        """The rate that was asked for. Setting it calibrates a fitted detector again."""
        return self._aim.rate

    @false_alarm_rate.setter
    def false_alarm_rate(self, rate: float) -> None:
        check_false_alarm_rate(rate)
        self._aim_at(self._aim.changed(rate))

    @property
    def false_alarms(self) -> str | None:
        """The budget, such as ``"1/day"``. Setting it calibrates a fitted detector again."""
        return str(self._aim.budget) if self._aim.budget else None

    @false_alarms.setter
    def false_alarms(self, budget: str | None) -> None:
        self._aim_at(replace(self._aim, budget=None).changed(false_alarms=budget))

    @property
    def rule(self) -> str:
        """The rule in force: the one given, the one calibrated for a budget, or ``"1/1"``."""
        return str(self._calibrated.rule if self._calibrated else self._aim.rule or DEFAULT_RULE)

    @rule.setter
    def rule(self, rule: str) -> None:
        self._aim = self._aim.changed(rule=str(rule))
        if fitted := self._calibrated:
            fitted = self._calibrate(fitted.references, fitted.grouping)
            warn(*(fitted.notes if self._aim.budget else ()))

    @property
    def false_alarm_rate_(self) -> float:
        fitted = self._fitted()
        return fitted.rate if self._aim.by_rate else fitted.p_value(fitted.threshold)

    @property
    def threshold_(self) -> float:
        return self._fitted().threshold

    def parts(self, default_budget: str | None = None) -> DetectorParts:
        """What a stream is judged with. Not for users: it may change with any release.

        A detector with neither a budget nor a rule of the user's takes on `default_budget`.
        """
        if default_budget and not (self._aim.budget or self._aim.rule):
            self._aim_at(self._aim.changed(None, default_budget, self._aim.threshold))
        if not self._fitted().rate:
            raise AsdpoolError(
                "this detector gives scores but no alarms: calibrating needs three recordings "
                "or blocks; add more normal sound"
            )
        return self._parts()

    @property
    def _recipe(self) -> Recipe:
        return Recipe.of([self._settings, *self._fused], self._keys)

    def _fitted(self) -> Calibrated:
        if self._calibrated is None:
            raise AsdpoolError("the detector has no normal recordings yet; call fit first")
        return self._calibrated

    def _parts(self) -> DetectorParts:
        self._fitted()
        return DetectorParts(
            self._by_rate, self._ears, self.windowing, self._recipe, self._off, self._csv_rate
        )

    def _aim_at(self, aim: Aim) -> None:
        self._aim = aim
        if self._calibrated:
            warn(*self._calibrate(self._calibrated.references, self._calibrated.grouping).notes)

    def _calibrate(
        self, references: Sequence[Reference], grouping: Grouping | None = None
    ) -> Calibrated:
        self._by_rate = Calibrations(
            self._ears, references, self._recipe, self._aim, self._block, grouping
        )
        self._calibrated = self._by_rate.own
        return self._calibrated

    def _stream(
        self, inputs: Iterable[Input], joiner: Joiner | None = None
    ) -> Iterator[tuple[Take, Iterator[Window]]]:
        return stream_takes(
            inputs, self._ears, self.windowing, self._recipe.poolers, self._csv_rate, joiner
        )

    def _listen(
        self, recordings: Audios, rate: int | None, skip_bad: bool, *, verdicts: bool
    ) -> Iterator[Detection]:
        judge = Judge(parts := self._parts(), verdicts=verdicts)
        own_rate, in_order = self._ears.encoder.info.sample_rate, bool(self._aim.budget)
        inputs = list_inputs(recordings, rate, default_rate=own_rate, in_order=in_order)
        with progress("Listening", length_hint(inputs) or None) as advance:
            for found in judge.judge(self._stream(inputs, parts.joiner()), skip_bad):
                yield found
                advance(1)
