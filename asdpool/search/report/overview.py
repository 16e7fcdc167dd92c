"""The two tables that a sweep's report leads with: the best systems, and each axis's effect."""

from asdpool.report.tables import Cell, Table
from asdpool.search.gains import CrossValidation, axis_effects, gain
from asdpool.search.report import captions
from asdpool.search.scores import Choice, Results
from asdpool.search.selection import Selection, is_held_out, selecting_part

_LEADERS = 10


def best_systems(selection: Selection, validation: CrossValidation) -> Table:
    """The ten best, and after them any preset of the grid as it is, and the baseline."""
    results = selection.comparable
    part, ranked = selecting_part(results), selection.ranked(results)
    baseline = ranked[0][0], ranked[0][0].baseline(ranked[0][1])
    ranks = {candidate: rank for rank, candidate in enumerate(ranked, 1)}
    presets = (candidate for candidate in ranked if not candidate[1].overrides)
    shown = list(dict.fromkeys([*ranked[:_LEADERS], *presets, baseline]))
    has_evaluation = is_held_out(results) and len({frozenset(r.parts) for r in results}) == 1
    validated = {} if has_evaluation else validation.gains(results, _leaders)
    rows: list[list[Cell]] = []
    for result, point in shown:
        figures: list[Cell] = []
        for kind in (part, "eval") if has_evaluation else (part,):
            figures += [result.figure(point, kind), gain([(result, point)], [baseline], kind)]
        rank = ranks.get((result, point))
        if not has_evaluation:  # a rank's figure must not pass for that of a named system
            is_named = not point.overrides or (result, point) == baseline
            figures += (None, None) if is_named else validated.get(rank or -1, (None, None))
        name = selection.describe(point, result) + " (baseline)" * ((result, point) == baseline)
        rows.append([rank, result.name, name, *figures[2:], *figures[:2]])
    how = captions.BY_EVALUATION if has_evaluation else f"cross-validation over {validation.unit}"
    sentences = [
        "Official scores in per cent. Systems are ranked by the selecting score, which is "
        "therefore optimistic, and Δ is the change from the baseline.",
        captions.how_held_out(how if has_evaluation or validated else "nothing"),
        "So a row's held-out figure is that of its rank. Presets and the baseline, which were "
        "not chosen here, have none." * bool(validated),
        captions.interval_caption([["", *row] for row in rows], {"held out": -3, "selecting": -1}),
        selection.held_fixed(shown),
    ]
    columns = ["rank", "encoder", "setting", "held out", "Δ held out [95% CI]"]
    columns += ["selecting", "Δ selecting [95% CI]"]
    table = Table("The best systems", columns, rows, " ".join(filter(None, sentences)))
    return table.without_empty_columns()


def _leaders(selection: Selection, results: Results) -> dict[int, Choice]:
    """The best systems by their ranks, after the baseline."""
    ranked = selection.ranked(results)[:_LEADERS]
    baseline = [(result, result.baseline(point)) for result, point in ranked[:1]]
    return dict(enumerate([baseline, *([candidate] for candidate in ranked)]))


def effect_table(selection: Selection) -> Table:
    """A row for each value of each axis that varies."""
    effects = axis_effects(selection)
    everything = [(result, point) for result in selection.comparable for point in selection.grid]
    sentences = [
        "Official scores in per cent on the selecting data, as means over all the settings that "
        "have this value and use it. Δ is the mean change from the same settings with the axis at "
        f"the value that has no Δ, and for a pooling from {selection.baseline_name}.",
        captions.interval_caption(effects, {"Δ": -1}),
        "They are not adjusted for their number.",
        selection.held_fixed(everything),
    ]
    columns = ["axis", "value", "settings", "mean score", "Δ [95% CI]"]
    return Table("The effect of each axis", columns, effects, " ".join(filter(None, sentences)))
