"""Machines by source AUC, target AUC and pAUC, as challenge reports give them."""

from collections.abc import Sequence

import numpy as np

from asdpool.common.clips import group_by, part_cell
from asdpool.evaluation import Rule, combine_terms
from asdpool.evaluation.rules import heading
from asdpool.report.tables import Cell, Table
from asdpool.search.report.captions import selection_caption
from asdpool.search.scores import SectionScores
from asdpool.search.selection import Selection

_TERMS = ("auc", "auc_source", "auc_target", "pauc", "pauc_source", "pauc_target")


def machine_table(selection: Selection) -> Table:
    """Each machine of each part under its system's best point, and then the part as a whole."""
    rows: list[list[Cell]] = []
    for result in selection.results:
        best = result.rows[selection.best([result])]
        for (dataset, part), sections in sorted(result.parts.items()):
            machines = group_by(sorted(sections, key=lambda s: s.job.key), lambda s: s.machine)
            whole = [("all machines", sections)] if len(machines) > 1 else []
            rows += [
                [result.name, dataset, part_cell(part), machine or None, *_figures(group, best)]
                for machine, group in [*machines.items(), *whole]
            ]
    columns = ["encoder", "data set", "part", "machine", *map(heading, _TERMS), "score"]
    caption = (
        "In per cent, with each encoder's selected setting. Sections are averaged as in the "
        "official score: harmonically, but arithmetically for data without domains. "
    ) + selection_caption(selection)
    return Table("Table VII. The selected system by machine", columns, rows, caption)


def _figures(sections: Sequence[SectionScores], row: int) -> list[Cell]:
    if any(section.failed[row] for section in sections):
        return [None] * (len(_TERMS) + 1)
    rule, machines = sections[0].job.rule, [section.machine for section in sections]
    terms = np.array([section.ranking(row).terms for section in sections])
    # A term is averaged as if it were all of a section's terms.
    copies = len(rule.terms) if rule is Rule.MEAN else 1
    figures = {
        name: float(combine_terms(rule, terms[:, [column] * copies], machines))
        for column, name in enumerate(rule.terms)
        if not np.isnan(terms[:, column]).all()
    }
    return [*map(figures.get, _TERMS), float(combine_terms(rule, terms, machines))]
