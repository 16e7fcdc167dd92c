"""Machines by source AUC, target AUC and pAUC, as challenge reports give them."""

from collections.abc import Mapping, Sequence

import numpy as np

from asdpool.evaluation import Rule, combine_terms
from asdpool.evaluation.rules import heading
from asdpool.report.tables import Cell, Table
from asdpool.search.grid import Point
from asdpool.search.study import Run, Swept

_TERMS = ("auc", "auc_source", "auc_target", "pauc", "pauc_source", "pauc_target")


def machine_table(title: str, chosen: Mapping[Run, Point], selection: str) -> Table:
    """Each machine of each part under its run's point, and then the part as a whole."""
    rows: list[list[Cell]] = []
    for run, point in chosen.items():
        for (dataset, part), sections in sorted(run.units.items()):
            machines: dict[str, list[Swept]] = {}
            for one in sorted(sections, key=lambda one: one.job.key):
                machines.setdefault(one.job.section.machine, []).append(one)
            whole = [("all machines", sections)] if len(machines) > 1 else []
            rows += [
                [
                    *(run.system.name, dataset, part.replace("unknown", "") or None),
                    *(machine or None, *_figures(own, run.points[point])),
                ]
                for machine, own in [*machines.items(), *whole]
            ]
    columns = ["encoder", "data set", "part", "machine", *map(heading, _TERMS), "score"]
    caption = (
        "In per cent, with each encoder's selected setting. Sections are averaged as in the "
        f"official score: harmonically, but arithmetically for data without domains. {selection}"
    )
    return Table(title, columns, rows, caption)


def _figures(sections: Sequence[Swept], row: int) -> list[Cell]:
    if any(one.failed[row] for one in sections):
        return [None] * (len(_TERMS) + 1)
    rule, machines = sections[0].rule, [one.job.section.machine for one in sections]
    terms = np.array([one.ranking(row).terms for one in sections])
    # A term is averaged as if it were all of a section's terms.
    copies = len(rule.terms) if rule is Rule.MEAN else 1
    figures = {
        name: float(combine_terms(rule, terms[:, [column] * copies], machines))
        for column, name in enumerate(rule.terms)
        if not np.isnan(terms[:, column]).all()
    }
    return [*map(figures.get, _TERMS), float(combine_terms(rule, terms, machines))]
