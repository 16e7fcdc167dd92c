"""Sound as it was recorded, in the pieces that windows add, and as a WAV file."""

import io
import math
from dataclasses import dataclass

import numpy as np
import soundfile

from asdpool.detector.fitted import CLOCK_DRIFT
from asdpool.detector.signal.windows import Cut


@dataclass
class Segment:
    """Samples in 16 bits where that loses nothing, which `ended` at a time."""

    samples: bytes
    dtype: str
    rate: int
    form: tuple[int, bool]  # the channels, and whether it has a unit of its own
    seconds: float
    ended: float
    serial: int = 0
    suspect: bool = False  # an abnormal window begins in it, which may yet raise an alarm

    @classmethod
    def of(cls, cut: Cut, skipped: int, ended: float) -> "Segment":
        with np.errstate(invalid="ignore", over="ignore"):
            steps = (scaled := cut.samples[skipped:] * 2**15).astype(np.int16)
        is_exact = not cut.own_scale and (steps == scaled).all()
        new = steps if is_exact else np.nan_to_num(cut.samples[skipped:], posinf=0.0, neginf=0.0)
        form = new.shape[1], cut.own_scale
        return cls(new.tobytes(), new.dtype.name, cut.rate, form, len(new) / cut.rate, ended)

    def fits(self, cut: Cut) -> bool:
        """Whether both can be in one file."""
        is_alike = self.form == (cut.samples.shape[1], cut.own_scale)
        return is_alike and math.isclose(self.rate, cut.rate, rel_tol=CLOCK_DRIFT)


def length(segments: list[Segment]) -> float:
    return sum(segment.seconds for segment in segments)


def as_wav(segments: list[Segment]) -> bytes:
    """In memory, as libsndfile would hide why a write fails. Floats may be in any unit."""
    rate, (channels, own_scale), content = segments[0].rate, segments[0].form, io.BytesIO()
    is_narrow = all(segment.dtype == "int16" for segment in segments)
    subtype = "FLOAT" if own_scale else "PCM_16" if is_narrow else "PCM_32"
    with soundfile.SoundFile(content, "w", rate, channels, subtype, format="WAV") as file:
        for segment in segments:
            file.buffer_write(segment.samples, segment.dtype)
    return content.getvalue()


def from_wav(content: bytes, at: float) -> list[Segment]:
    """What `as_wav` made, as the segments before and after so many seconds."""
    with soundfile.SoundFile(io.BytesIO(content)) as file:
        samples, rate = file.read(dtype="float32", always_2d=True), file.samplerate
        halves, own_scale = np.split(samples, [round(at * rate)]), file.subtype == "FLOAT"
    return [Segment.of(Cut(0, half, rate, own_scale), 0, 0.0) for half in halves]
