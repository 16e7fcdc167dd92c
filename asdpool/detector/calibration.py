"""Normal windows, fitted and calibrated by holding out whole recordings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError
from asdpool.detector.explanation import Reason, frame_contributions, strongest_stretch
from asdpool.detector.references import Finding, Reference
from asdpool.detector.windows import Window
from asdpool.experiment.rates import needed_for, supported_rate
from asdpool.experiment.settings import Settings
from asdpool.extract.encoders.base import Encoder
from asdpool.score import ReferenceModel, p_values, threshold

FEWEST_RECORDINGS = 3  # one to hold out, and two to have a density
_FEWEST_BLOCKS = 10


class Calibrated:
    """The scorer of a set of references, with the threshold for a false-alarm rate.

    `unit` says what was held out: recordings, or blocks of time where those are too few.
    """

    def __init__(
        self, references: Sequence[Reference], settings: Settings, rate: float, block: float | None
    ) -> None:
        self._settings = settings
        self._owners = [one for one in references for _ in one.spans]
        self._spans = np.concatenate([one.spans for one in references])
        self._members = [
            np.concatenate(member)
            for member in zip(*(one.vectors for one in references), strict=True)
        ]
        self._groups = _held_out_groups(references, rate, block)
        in_blocks = self._groups.max() >= len(references)
        self.unit = "blocks of time" if in_blocks else "recordings"
        self._model = self._fit(settings.scoring.drop_isolated)
        self.held_out = self._model.calibration_scores()
        self.rate, caveat = supported_rate(rate, len(self.held_out), self.unit)
        self.threshold = threshold(self.held_out, self.rate) if self.rate else np.inf
        ends = np.flatnonzero(np.diff(self._groups, append=-1))
        starts = np.concatenate([[0], ends[:-1] + 1])
        #: How long a typical held-out unit is. The false-alarm rate is per stretch of this length.
        self.seconds = float(np.median(self._spans[ends, 1] - self._spans[starts, 0]))
        self.window_seconds = float(np.median(np.diff(self._spans)))
        # The audit names the isolated references, so the scorer's note on them is left out.
        self.notes = [note for note in self._model.notes if not note.startswith("left out")]
        self.notes += filter(None, [caveat])
        if in_blocks:
            self.notes.append(
                f"calibrated on blocks of {self.seconds:.0f} s, which cannot show how the sound "
                "varies from day to day; add recordings made at other times when you can"
            )

    def _fit(self, drop_isolated: bool) -> ReferenceModel:
        return ReferenceModel(
            self._members,
            replace(self._settings.scoring, drop_isolated=drop_isolated),
            groups=self._groups,
            vouched=[owner.vouched for owner in self._owners],
        )

    def outliers(self) -> list[Finding]:
        """The references that lie far from all others, whether or not the settings drop them."""
        dropped = self._settings.scoring.drop_isolated
        isolated = (self._model if dropped else self._fit(True)).isolated
        counts: dict[str, list[Reference]] = {}
        for row in isolated:
            counts.setdefault(self._owners[row].fingerprint, []).append(self._owners[row])
        findings = []
        for owner, *others in counts.values():
            whole = len(others) + 1 == len(owner.spans)
            extent = "" if whole else f" in {len(others) + 1} of {len(owner.spans)} windows"
            action = "left out" if whole else "those windows left out"
            if not dropped:
                action = "kept, which can hide faults; remove it or use preset robust"
            detail = f"far from every other recording{extent}"
            findings.append(Finding(owner.name, "outlier", detail, action))
        return findings

    def score(self, window: Window) -> float:
        return float(self._model.score(window.vectors)[0])

    def p_value(self, score: float) -> float:
        return float(p_values(self.held_out, score))

    def explain(self, window: Window, encoder: Encoder) -> Reason:
        """When in the window, and in which band, it departs from the nearest normal window."""
        found = self._model.explain(window.vectors)
        member, row = int(found.member[0]), int(found.nearest[0])
        band = int(found.evidence[0].argmax())
        contributions = frame_contributions(
            window.frames[:, band],
            window.vectors[member][0, band],
            self._members[member][row, band],
            self._settings.preprocessing,
        )
        start, end = strongest_stretch(contributions, encoder.frame_spans(len(contributions)))
        bands = encoder.band_spans() if encoder.info.bands > 1 else None
        return Reason(
            start=max(window.start, window.start + start),
            end=min(window.end, window.start + end),
            low_hz=None if bands is None else float(bands[band, 0]),
            high_hz=None if bands is None else float(bands[band, 1]),
            window_start=window.start,
            window_end=window.end,
            nearest=self._owners[row].name,
            nearest_start=float(self._spans[row, 0]),
            nearest_file=self._owners[row].file,
        )


def _held_out_groups(
    references: Sequence[Reference], rate: float, block: float | None
) -> NDArray[np.intp]:
    """Number each window's recording, or its block of time.

    Windows of one recording resemble each other more than they will a new recording, so blocks
    are a last resort, and as long as the rate allows.
    """
    if block is not None and not block > 0:
        raise AsdpoolError(f"a block is a length in seconds above 0, not {block}")
    windows = sum(len(one.spans) for one in references)
    groups: list[NDArray[np.intp]] = []
    for one in references:
        count = len(one.spans)
        if block is not None:
            blocks = int((one.spans[-1, 1] - one.spans[0, 0]) / block)
        elif len(references) < FEWEST_RECORDINGS:
            blocks = -(-max(needed_for(rate), _FEWEST_BLOCKS) * count // windows)
        else:
            blocks = 1
        # Overlapping windows in different blocks would share their sound.
        apart = int((one.spans[-1, 1] - one.spans[0, 0]) / np.diff(one.spans[0])[0] + 1e-6)
        blocks = max(1, min(blocks, count, apart))
        groups.append(np.arange(count) * blocks // count + (groups[-1][-1] + 1 if groups else 0))
    return np.concatenate(groups)
