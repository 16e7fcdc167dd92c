"""Whether a cache can give honest figures: it is whole, and no format gives a label away."""

from collections.abc import Sequence
from math import isclose

from asdpool.common.clips import by_section, section_name
from asdpool.common.errors import AsdpoolError, Note, some_of
from asdpool.storage.location import shard_index
from asdpool.storage.model import Clip, Provenance
from asdpool.storage.reader import Cache


def check_complete(cache: Cache) -> list[Note]:
    """Refuse a cache whose extraction is unfinished, and name the clips that it skipped."""
    if due := [absent.entry.path for absent in cache.absent if absent.reason is None]:
        which, remedy = f"such as {due[0]}", "its extraction is unfinished, so run it again"
        if count := cache.shards:
            indices = sorted({shard_index(path, count) for path in due})
            shards = [f"{i}/{count}" if i else f"0/{count} (or {count}/{count})" for i in indices]
            which, remedy = f"of shard {some_of(shards, 8)}", "let those jobs finish or run again"
        raise AsdpoolError(f"{cache.name} lacks {len(due)} clips, {which}; {remedy}")
    if not (skipped := [absent.entry.path for absent in cache.absent]):
        return []
    text = (
        f"the results leave out {len(skipped)} of the data set's {len(cache) + len(skipped)} "
        f"clips, which extraction skipped: {some_of(skipped)} (`asdpool info` gives the reasons)"
    )
    return [Note(text, "data")]


def refuse_format_leaks(clips: Sequence[Clip], made: Provenance) -> None:
    """Refuse abnormal clips whose format, which no normal one has, leaves a trace in the frames.

    Rates above the encoder's all lose the same frequencies, and only ``mix`` hears every channel.
    """

    def trace(clip: Clip) -> tuple[float, int]:
        rate = min(clip.sample_rate, 1.1 * (made.sample_rate or 0))
        return rate, clip.audio_channels if made.channel == "mix" else 0

    def is_usual(rate: float, channels: int) -> bool:  # a table's rate is only about right
        return any(channels == count and isclose(rate, hz, rel_tol=0.02) for hz, count in usual)

    for section, positions in by_section(clips).items():
        members = [clips[position] for position in positions]
        usual = {trace(clip) for clip in members if clip.label == "normal"}
        odd = next((c for c in members if c.label == "anomaly" and not is_usual(*trace(c))), None)
        if odd and usual:
            rate = min(clip.sample_rate for clip in members) * 7 // 8
            raise AsdpoolError(
                f"{section_name(*section)}: no normal clip has the {odd.sample_rate} Hz and "
                f"{odd.audio_channels} channel(s) of {odd.path}, which gives its label away; "
                f"extract one --channel to a new cache with --sample-rate {rate} (below 8000, with "
                "--encoder spectra), or for a network resample every recording to that rate"
            )
