"""Differences between normal and abnormal recordings that are not in the machine's sound."""

from collections.abc import Sequence

from asdpool.common.clips import by_section, section_name
from asdpool.common.errors import Note
from asdpool.storage.model import Clip


def label_leaks(clips: Sequence[Clip]) -> list[Note]:
    """A warning for each section whose labels can be told from the files' format."""
    leaks = []
    for section, positions in by_section(clips).items():
        members = [clips[position] for position in positions]
        for field, unit in (("sample_rate", "Hz"), ("audio_channels", "channels")):
            normal, abnormal = (
                sorted({getattr(clip, field) for clip in members if clip.label == label})
                for label in ("normal", "anomaly")
            )
            if normal and abnormal and normal != abnormal:
                text = (
                    f"{section_name(*section)}: normal clips have "
                    f"{' or '.join(map(str, normal))} {unit} and abnormal clips "
                    f"{' or '.join(map(str, abnormal))}; that leaks the label, so the figures may "
                    "reflect the recorder rather than the machine"
                )
                leaks.append(Note(text, "leak"))
    return leaks
