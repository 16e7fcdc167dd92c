"""The library's `Study`: caches held open for an optimiser's trials."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import StrPath
from asdpool.common.memory import default_limit, parse_size, resident
from asdpool.encoders.views import frames_key
from asdpool.experiment.results import Results
from asdpool.experiment.scoring import score_cache
from asdpool.experiment.sections import OpenData
from asdpool.pipeline.memory import LIBRARY_BYTES, Memory
from asdpool.storage.choosing import CacheLike

_FRAME_SHARE = 0.8  # of the memory; the rest is for vectors and distances


class Study(AbstractContextManager["Study"]):
    """Caches held open, so that each trial of a search computes only what its setting changes.

    The frames are read and checked once, and the latest poolings keep their vectors and distances.
    If a cache changes meanwhile, a trial uses the frames that it had at first, or fails.

    Parameters
    ----------
    caches
        A path or an open cache. Several, of the same recordings, are fused.
    truth
        The evaluators' ground truth, each as ``"[YEAR=]DIR"``.
    memory
        The most that the process may hold, in bytes or as ``"8G"``. By default, 60% of what is
        free. Sections whose frames do not fit are read again for each new pooling.

    Examples
    --------
    >>> from asdpool.extract import import_arrays
    >>> levels = {"train/a": 1, "train/b": 2, "test/normal/c": 1.5, "test/abnormal/d": 9}
    >>> _ = import_arrays({name: [[level]] for name, level in levels.items()}, "frames.zarr")
    >>> with Study("frames.zarr") as study:
    ...     [study.score(pool="max", alpha=alpha).official_score for alpha in (0, 0.5)]
    [1.0, 1.0]
    """

    def __init__(
        self,
        caches: CacheLike | Sequence[CacheLike],
        *,
        truth: StrPath | Sequence[StrPath] = (),
        memory: int | str | None = None,
    ) -> None:
        limit = default_limit() if memory is None else parse_size(memory)
        room = limit - resident() - LIBRARY_BYTES
        data = OpenData(caches, truth, Memory(room, int(_FRAME_SHARE * room)))
        # A layer that was opened or sampled later might belong to a newer extraction.
        for cache in data.choose("all"):
            frames_key(cache)
        self._data: OpenData | None = data
        self._lock = threading.Lock()

    def score(self, **settings: Any) -> Results:
        """What `score_cache` gives for these settings, bit for bit.

        Unless they say otherwise, it makes no decisions, and leaves out evaluation parts, so that
        no search is steered by them. ``part="eval"`` scores those. Trials from several threads
        take turns, since each uses all cores.
        """
        if "truth" in settings:
            raise AsdpoolError("give truth to Study, not to a trial")
        settings = {"false_alarm_rate": None} | settings
        settings["part"] = settings.get("part") or ("dev", "unknown")
        with self._lock:
            if self._data is None:
                raise AsdpoolError("this Study is closed; open a new one")
            return score_cache(self._data, **settings)

    def close(self) -> None:
        """Free the memory, and close the caches that were given as paths."""
        with self._lock:
            if self._data:
                self._data.close()
            self._data = None

    def __exit__(self, *_: object) -> None:
        self.close()
