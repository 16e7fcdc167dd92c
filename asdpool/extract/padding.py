"""Dropping the padding that masks or lengths mark in imported frames."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError

#: Found in the name of a mask or of lengths, but not of a spectrogram's settings.
PADDING = re.compile(
    r"(?i)(?<![a-z])((?<!hop_)(?<!win_)(?<!window_)(?<!frame_)(?<!max_)(seq)?len(gth)?"
    r"|(seq|[ioh])?len(gth)?s|masks?|padding|is_pad|(n|num|valid)_?frames|(n|num)_valid)(?![a-z])"
)
# Other lengths may count samples or seconds.
_COUNT = re.compile(r"((seq|feat|frame|emb|out|hidden|valid)\w*)?len(gth)?s?|.*(frames|valid)")
_REMEDY = (
    "save each clip's attention_mask or its length in frames in the same file as its frames, or "
    "pass --unpadded if no frame is padding"
)


def without_padding(
    path: str, frames: NDArray[Any], marks: Mapping[str, NDArray[Any]]
) -> NDArray[Any]:
    """The frames that all of a clip's masks and lengths leave. A doubtful one is refused."""
    real = np.ones(len(frames), bool)
    for key, mark in marks.items():
        name, values = key.lower().rpartition(".")[2], mark.ravel()
        is_count = _COUNT.fullmatch(name) and values.dtype.kind in "iu" and len(values) == 1
        kept, levels = values == ("pad" not in name), np.unique(values).tolist()
        # Libraries disagree on what 1 means, so only a mask that ends in its padding is certain.
        is_clear = "attention" in name or kept[: kept.sum()].all()
        if is_count and 0 < values[0] <= len(frames):
            real[values[0] :] = False
        elif is_clear and len(values) == len(frames) and levels == [0, 1]:
            real &= kept
        elif levels not in ([0], [1]):
            cause = f"{key:.40} {mark.shape} may mark padding among its {len(frames)} frames"
            raise AsdpoolError(f"{path}: {cause}; check --axes, {_REMEDY}")
    return frames if real.all() else frames[real]


def refuse_marks(names: Iterable[str]) -> None:
    """Refuse masks or lengths that lie apart from their frames, as other files, keys or columns."""
    if marks := sorted(filter(PADDING.search, names)):
        raise AsdpoolError(f"{marks[0]} seems to mark padding, but is part of no clip; {_REMEDY}")


def names_near(location: Path) -> list[str]:
    """What lies in a folder, or is named as a mask alone beside it; or a manifest's heading."""
    beside = (path.stem.removeprefix(f"{location.stem}_") for path in location.parent.glob("*"))
    names = [*filter(PADDING.fullmatch, beside), *(path.name for path in location.rglob("*"))]
    if location.suffix.lower() in (".csv", ".tsv") and location.is_file():
        names += re.findall(r"\w+", location.read_text(errors="replace").partition("\n")[0])
    return names
