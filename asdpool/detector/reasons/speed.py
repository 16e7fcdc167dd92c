"""Another speed stretches the spectrum: what has left one frequency is found at a multiple of it.

The hall, the mains and other machines stay where they are, so only what changed is compared.
"""

from dataclasses import replace

import numpy as np

from asdpool.detector.reasons.comparison import CLEAR, WANDER, Comparison, Places, outside
from asdpool.detector.reasons.wording import SoundChange
from asdpool.detector.signal.summary import CELLS, Floats, details, median, missing, relief

_SPEEDS = np.exp(np.arange(-150, 151) / 1000)  # from 14% slower to 16% faster
_FINER = 8  # places in each cell, as a low tone moves by less than one
_PLACES = (_FINER * _SPEEDS[:, None] * np.arange(CELLS) + 0.5).astype(np.intp)  # (speeds, cells)
_CHANCE = 6 / 0.6745  # six sigmas in median deviations, as thousands of pairings are tried


def find_speed(compared: Comparison) -> tuple[SoundChange | None, Floats]:
    """Any change of speed, and the normal spectra with their tones at the new speed too."""
    heard, known = compared.heard.spectrum, compared.spectra
    if len(compared.sound.cell_hz) < CELLS:  # mels are too coarse
        return None, known
    best = _by_tones(compared, moved := heard - compared.normal(compared.like.spectrum))
    if best is None and compared.sound.noise_db < CLEAR:  # a few frames' noise hides all details
        best = _by_details(details(np.vstack([heard, known], dtype=np.float32)))
    if best is None or abs(speed := float(_SPEEDS[best]) - 1) <= WANDER:
        return None, known
    change = compared.throughout("speed", -moved.min(), np.arange(len(compared.heard.usual)), 0.0)
    sources = np.rint(np.arange(len(moved)) / (1 + speed)).astype(np.intp)
    both = np.maximum(known, known.take(sources, axis=1, mode="clip"))
    order = (heard - both).std(axis=1).argsort()  # another may now be the most like it
    return replace(change, percent=round(100 * speed, 1)), both[order]


def _by_tones(compared: Comparison, moved: Floats) -> int | None:
    """The speed that explains most of what rose, and of what fell, far outside the known range.

    Added sound lowers nothing, so a cell counts only as far as its own level has `moved`.
    """
    sound, spectra = compared.sound, np.vstack([compared.heard.spectrum, compared.like.spectrum])
    tones = (relief(spectra, 8 * sound.blur) - sound.noise_db).clip(0)
    heard, known, usual = tones[0], tones[1:], compared.normal(tones[1:])
    cells = np.flatnonzero(np.abs(outside(heard, known)) > np.ptp(known, axis=0))
    change = (heard - usual - missing(heard - usual, moved - median(moved)))[cells]
    least = min(np.square(change.clip(0)).sum(), np.square(change.clip(None, 0)).sum())
    if least <= CLEAR**2:
        return None
    rest = np.square(heard[cells] - _at(usual, _PLACES[::-1, cells])).sum(axis=1)
    return int(rest.argmin()) if least > 2 * rest.min() else None


def _by_details(rows: Floats) -> int | None:
    """The speed at which far more of what has left is found again than at the others."""
    heard, known = rows[0], rows[1:]
    means = [known[: 2**n].mean(axis=0) for n in range(1, len(known).bit_length() + 1)]
    normal, places = np.vstack([known, *means]), _PLACES[:, : len(heard)]
    fits = missing(normal, heard) @ _at(heard, places).T
    fits /= median(np.abs(fits), axis=1)[:, None] + 1e-6
    row, best = divmod(int(fits.argmax()), len(_SPEEDS))
    stretched = _at(normal[row], places[-1 - best])
    found = np.abs(stretched) * heard * (stretched * heard > 0)
    is_new = 2 * (known @ found).max() < stretched @ found  # the references may have several speeds
    return best if fits.max() >= _CHANCE and is_new else None


def _at(values: Floats, places: Places) -> Floats:
    finer = _FINER * np.fft.irfft(np.fft.rfft(values), _FINER * len(values))
    return np.asarray(np.append(finer, 0).astype(values.dtype).take(places, mode="clip"))
