"""Print how often the 95% intervals hold, on seeded simulated scores: ``intervals.py [TRIALS]``.

Scores are normal. Anomalous clips are shifted by an amount that differs from system to system,
and from section to section or part to part where those are the unit.
"""

import sys
from dataclasses import replace
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from asdpool.common.clips import Entry
from asdpool.evaluation import Rule
from asdpool.evaluation.intervals import (
    _NO_SPREAD,
    FEW_CLIPS,
    _rarer_class,
    _shifts,
    _student,
    _with_unseen_spread,
    choose_unit,
    mean_figure,
    paired_difference,
)
from asdpool.evaluation.jackknife import ClipRanking, Unit
from asdpool.evaluation.rules import Classes
from asdpool.pipeline.scoring import Scores
from asdpool.pipeline.sections import Section
from asdpool.pipeline.settings import Settings
from asdpool.search.grid import combine_axes, read_axes
from asdpool.search.plan import Job, System
from asdpool.search.report.tables import Tables
from asdpool.search.scores import SectionScores, SystemResult
from asdpool.search.selection import Selection

MEAN, WITHIN, ACROSS = Rule


class Design(NamedTuple):
    """`sections` in each of `parts`, with `clips` of each domain and label."""

    unit: Unit
    rule: Rule
    parts: int
    sections: int
    clips: int


DESIGNS = [
    Design(Unit.PARTS, ACROSS, 5, 2, 10),
    Design(Unit.PARTS, ACROSS, 10, 2, 10),
    Design(Unit.PARTS, MEAN, 30, 1, 15),
    Design(Unit.SECTIONS, ACROSS, 1, 5, 20),
    Design(Unit.SECTIONS, ACROSS, 1, 7, 20),
    Design(Unit.SECTIONS, WITHIN, 2, 7, 10),
    Design(Unit.SECTIONS, MEAN, 1, 8, 10),
    Design(Unit.SECTIONS, MEAN, 1, 40, 10),
    Design(Unit.CLIPS, ACROSS, 1, 1, 10),
    Design(Unit.CLIPS, ACROSS, 1, 1, 20),
    Design(Unit.CLIPS, ACROSS, 1, 3, 50),
    Design(Unit.CLIPS, WITHIN, 1, 1, 50),
    Design(Unit.CLIPS, MEAN, 1, 1, 20),
    Design(Unit.CLIPS, MEAN, 1, 4, 50),
]
TOO_SMALL = [
    Design(Unit.CLIPS, ACROSS, 1, 1, 5),
    Design(Unit.CLIPS, MEAN, 1, 1, 5),
    Design(Unit.CLIPS, WITHIN, 1, 1, 10),
]
# The two systems' mean shifts. 0.5, 1.2 and 2 are AUCs of 64, 80 and 92%.
CASES = {"noise": (0, 0), "equal": (1.2, 1.2), "a real gain": (1.2, 0.5), "near the top": (2, 1.2)}


def figure_interval(system):
    """One system's figure. The interval is symmetric in log odds, as a figure near 1 is skewed."""
    unit, rarer = choose_unit([system]), _rarer_class([system])
    plain = _student(mean_figure([system]), list(_shifts([system], unit).values()), unit, rarer)
    value = np.clip(plain.value, _NO_SPREAD, 1 - _NO_SPREAD)
    centre = np.log(value / (1 - value))
    reach = (plain.value - plain.low) / (value * (1 - value))
    low, high = ((1 + np.tanh((centre + side * reach) / 2)) / 2 for side in (-1, 1))
    wide = _with_unseen_spread(replace(plain, low=low, high=high), rarer, unless=False)
    return replace(wide, low=np.maximum(wide.low, 0))


def mean_interval(values, unit):
    """The mean of one fraction, or of one difference of fractions, for each unit, (..., n)."""
    fractions = np.asarray(values, dtype=np.float64)
    return _student(fractions.mean(-1), [fractions / (1 - fractions.shape[-1])], unit, FEW_CLIPS)


def entries_of(design):
    domains = ("",) if design.rule is MEAN else ("source", "target")
    return [
        Entry(path="", domain=domain, label=label, part="dev")
        for domain in domains
        for label in ("normal", "anomaly")
        for _ in range(design.clips)
    ]


def simulate(design, shifts, trials, seed=0):
    """The rankings of two systems whose scores have a correlation of one half."""
    random, classes = np.random.default_rng(seed), Classes(entries_of(design))
    systems = [[], []]
    for part in range(design.parts):
        of_part = random.normal(0, 0.2 * (design.unit is Unit.PARTS), (2, trials, 1))
        for section in range(design.sections):
            of_section = random.normal(0, 0.2 * (design.unit is not Unit.CLIPS), (2, trials, 1))
            shift = (np.reshape(shifts, (2, 1, 1)) + of_part + of_section) * any(shifts)
            noise = random.standard_normal((3, trials, len(classes.normal))) * 0.5**0.5
            both = noise[:2] + noise[2] + shift * classes.anomalous
            both += 0.4 * classes.of_domain("target")
            for system, scores in zip(systems, both, strict=True):
                terms = classes.terms(design.rule, scores)
                machine = str(section // 3)  # machines of unequal size weigh sections unequally
                system.append(
                    ClipRanking(part, machine, section, design.rule, classes, scores, terms)
                )
    return systems


def held(interval, truth):
    return 100 * np.mean((interval.low <= truth) & (truth <= interval.high))


def coverage(design, shifts, trials):
    """In per cent, for the difference and for one figure. The truth is their mean over trials."""
    ours, theirs = simulate(design, shifts, trials)
    difference, figure = paired_difference([ours], [theirs]), figure_interval(ours)
    assert difference.unit == design.unit
    truth = 0 if shifts[0] == shifts[1] else difference.value.mean()
    return held(difference, truth), held(figure, figure.value.mean())


def select_on_noise(design, settings, trials):
    """Table II's two gains over mean pooling, held out and average, where no setting has any."""
    random, entries = np.random.default_rng(0), tuple(entries_of(design))
    grid = combine_axes(read_axes(None, {"pool": ["mean", f"rdp:gamma=1..{settings}"]}))
    system = System("noise", (SimpleNamespace(encoder="noise"),))
    row_of = {point: row for row, point in enumerate(grid)}
    chosen = [[Settings().replaced(point.overrides)] for point in grid]
    for _ in range(trials):
        sections = []
        for number in range(design.sections):
            section = Section(str(number), "", (), entries, 0)
            job = Job("noise", (), section, design.rule, ("noise", "dev"))
            rows = random.standard_normal((len(grid), len(entries)))
            sections.append(SectionScores(job, [Scores(row) for row in rows]))
        result = SystemResult(system, row_of, chosen, {grid[0].without_pool: grid[0]}, sections)
        table = Tables(Selection(grid, [result])).poolings()
        row = dict(zip(table.columns, table.rows[1], strict=True))
        yield row["Δ held out [95% CI]"], row["Δ [95% CI]"]


def main(trials="4000"):
    print(f"| Unit | Rule | Parts x sections x clips | {' | '.join(CASES)} | one figure |")
    for design in DESIGNS + TOO_SMALL:
        found = [coverage(design, shifts, int(trials)) for shifts in CASES.values()]
        cells = [f"{rate:.1f}" for rate in (*(pair[0] for pair in found), found[2][1])]
        size = f"{design.parts} x {design.sections} x {len(entries_of(design))}"
        print(f"| {design.unit} | {design.rule} | {size} | {' | '.join(cells)} |", flush=True)
    print("| Halves of | Sections | Settings | held out: mean, holds | average: mean, holds |")
    for design in (DESIGNS[4], DESIGNS[9]):
        for settings in (3, 20):
            cells = [
                f"{100 * np.mean([gain.value for gain in gains]):+.2f}, "
                f"{100 * np.mean([gain.low <= 0 <= gain.high for gain in gains]):.1f}"
                for gains in zip(*select_on_noise(design, settings, int(trials) // 4), strict=True)
            ]
            print(f"| {design.unit} | {design.sections} | {settings} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
