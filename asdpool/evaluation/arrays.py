"""The official figures of plain arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from asdpool.common.clips import Entry
from asdpool.common.errors import AsdpoolError, warn
from asdpool.data.layouts.names import DOMAIN_CELLS, LABEL_CELLS
from asdpool.data.tables.clip_table import plain_word
from asdpool.evaluation.score_table import PART_CELLS, ScoreTable
from asdpool.evaluation.summary import Metrics, summarise

_MISSING = ("", "nan", "none", "<na>")


def official_metrics(
    labels: ArrayLike,
    scores: ArrayLike,
    *,
    domains: ArrayLike | None = None,
    machines: ArrayLike | None = None,
    sections: ArrayLike | None = None,
    parts: ArrayLike | None = None,
    edition: int | None = None,
) -> Metrics:
    """The official DCASE figures, from one value for each test clip in each array.

    Parameters
    ----------
    labels
        0 or ``"normal"``, 1 or ``"anomaly"``. A clip with ``""``, None or NaN does not count.
    scores
        Higher is more anomalous.
    domains
        0 or ``"source"``, 1 or ``"target"``.
    machines, sections
        Names or numbers. Without them, all clips are one section.
    parts
        ``"dev"``, ``"eval"`` or ``"unknown"``. Each part has a figure of its own.
    edition
        Chooses the metric. Without it, that is 2022's if there are domains, and else 2020's.

    Examples
    --------
    >>> official_metrics([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]).sections[0].auc
    0.75
    """
    try:
        values = np.asarray(scores, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise AsdpoolError(f"scores must be numbers: {error}") from error
    if values.ndim != 1 or not len(values):
        raise AsdpoolError(f"scores has shape {values.shape}; give one number for each test clip")
    count = len(values)
    columns = {
        "label": _column("labels", labels, count, LABEL_CELLS),
        "domain": _column("domains", domains, count, DOMAIN_CELLS),
        "part": _column("parts", parts, count, PART_CELLS),
        "machine": _column("machines", machines, count, {}),
        "section": _column("sections", sections, count, {}),
    }
    entries = [
        Entry(path=f"clip {row}", split="test", **{k: column[row] for k, column in columns.items()})
        for row in range(count)
    ]
    scored = ScoreTable("", entries, values).sections()
    if split := [s.name for s in scored if len({entry.part for entry in s.entries}) > 1]:
        raise AsdpoolError(f"{split[0]} is in two parts; give each its own section")
    metrics = summarise(scored, edition)
    if edition not in (None, 2020) and not any(columns["domain"]):
        raise AsdpoolError(f"the metric of DCASE {edition} needs domains; give them")
    if metrics.official_score is None:
        raise AsdpoolError("no section has both normal and anomalous clips; check the labels")
    warn(*metrics.notes)
    return metrics


def _column(name: str, values: ArrayLike | None, count: int, words: Mapping[str, str]) -> list[Any]:
    """Each cell as text or, with `words`, as the one that it spells."""
    array = np.asarray([""] * count if values is None else values)
    if array.shape != (count,):
        raise AsdpoolError(f"{name} has shape {array.shape}; give one for each of {count} scores")
    texts = [cell.decode() if isinstance(cell, bytes) else str(cell) for cell in array.tolist()]
    known = {**words, **dict.fromkeys(_MISSING, words.get("", ""))}
    meanings = {t: known.get(plain_word(t.strip())) if words else t for t in dict.fromkeys(texts)}
    if unknown := [text for text, meaning in meanings.items() if meaning is None]:
        choices = " or ".join(dict.fromkeys(words.values()))
        raise AsdpoolError(f"{name} holds {unknown[0][:40]!r}; write {choices}")
    return [meanings[text] for text in texts]
