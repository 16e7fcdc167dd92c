"""The official metric of each edition: a section's terms, and how terms combine."""

from collections.abc import Iterable, Sequence
from enum import StrEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

from asdpool.common.clips import Entry, group_by, section_name
from asdpool.common.errors import AsdpoolError
from asdpool.data.layouts.editions import check_edition, is_named_as_2021
from asdpool.data.layouts.names import parse_name
from asdpool.score.metrics import Floats, auc, harmonic_mean, pauc

Mask = NDArray[np.bool_]

AREAS = ("auc", "pauc", "auc_source", "auc_target", "pauc_source", "pauc_target")


class Rule(StrEnum):
    """Which figures of a section count, and how they are averaged."""

    MEAN = "mean"
    """DCASE 2020 and data without domains: the mean over machines of their mean AUC and pAUC."""
    WITHIN_DOMAINS = "within-domains"
    """DCASE 2021: the harmonic mean of AUC and pAUC, each from one domain's clips alone."""
    ACROSS_DOMAINS = "across-domains"
    """From 2022: the harmonic mean of each domain's AUC against all anomalies, and one pAUC."""

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of a section's terms, in the order of `section_terms`."""
        return {
            Rule.MEAN: ("auc", "pauc"),
            Rule.WITHIN_DOMAINS: ("auc_source", "pauc_source", "auc_target", "pauc_target"),
            Rule.ACROSS_DOMAINS: ("auc_source", "auc_target", "pauc"),
        }[self]

    @property
    def headings(self) -> dict[str, str]:
        """What a table of sections calls each term, and the score that follows them."""
        return {name: heading(name) for name in (*self.terms, "score")}


def heading(name: str) -> str:
    """What a table calls a figure such as "pauc_source"."""
    return name.replace("auc", "AUC").replace("_", " ")


def metric_rule(edition: int | None, entries: Iterable[Entry]) -> Rule:
    """The edition's rule or, without an edition, the one that the test clips' names call for."""
    check_edition(edition)
    if edition is None:
        tests = [entry for entry in entries if entry.split in ("test", "")]
        unlabelled = (parse_name(entry.path).form for entry in tests if not entry.label)
        if not any(entry.domain for entry in tests) and "section" not in unlabelled:
            return Rule.MEAN
        return Rule.WITHIN_DOMAINS if is_named_as_2021(tests) else Rule.ACROSS_DOMAINS
    return {2020: Rule.MEAN, 2021: Rule.WITHIN_DOMAINS}.get(edition, Rule.ACROSS_DOMAINS)


class Classes:
    """Masks, (M,), over a section's test clips. A clip without a domain counts as source."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.anomalous: Mask = np.array([e.label == "anomaly" for e in entries], dtype=bool)
        self.normal: Mask = np.array([e.label == "normal" for e in entries], dtype=bool)
        self._target: Mask = np.array([e.domain == "target" for e in entries], dtype=bool)

    def of_domain(self, domain: str) -> Mask:
        """The labelled clips of one domain, or of both if `domain` is empty."""
        labelled = self.anomalous | self.normal
        return labelled & (self._target == (domain == "target")) if domain else labelled

    def counted(self, rule: Rule, name: str) -> Mask | None:
        """The clips behind a figure such as "pauc" or "auc_target"; None if they lack a class."""
        kind, _, domain = name.partition("_")
        chosen = self.of_domain(domain)
        if rule is Rule.ACROSS_DOMAINS and kind == "auc":
            chosen = chosen | self.anomalous
        labels = self.anomalous[chosen]
        return chosen if labels.any() and not labels.all() else None

    def figures(self, rule: Rule, scores: Floats, names: Sequence[str] = ()) -> dict[str, Floats]:
        """Those figures, (...,), of scores (..., M) that the clips can give.

        Without `names`, these are all of `AREAS`, whether the rule counts them or not.
        """
        return {
            name: (auc if name.startswith("auc") else pauc)(self.anomalous[m], scores[..., m])
            for name in names or (rule.terms if rule is Rule.MEAN else AREAS)
            if (m := self.counted(rule, name)) is not None
        }

    def terms(self, rule: Rule, scores: Floats) -> Floats | None:
        """See `section_terms`."""
        found, absent = self.figures(rule, scores, rule.terms), np.full(scores.shape[:-1], np.nan)
        return np.stack([found.get(name, absent) for name in rule.terms], -1) if found else None

    @property
    def strata(self) -> list[Mask]:
        """The labelled clips of each domain and label, whose numbers a data set's design fixes."""
        masks = (
            self.of_domain(domain) & label
            for domain in ("source", "target")
            for label in (self.normal, self.anomalous)
        )
        return [mask for mask in masks if mask.any()]


def checked_scores(entries: Sequence[Entry], scores: ArrayLike) -> Floats:
    """`scores` as float64 (..., M), or an error that names the clip whose score is not finite."""
    values = np.asarray(scores, dtype=np.float64)
    if values.shape[-1:] != (len(entries),):
        name = section_name(entries[0].machine, entries[0].section) if entries else "a section"
        raise AsdpoolError(f"{name}: scores of shape {values.shape} for {len(entries)} clips")
    if not np.isfinite(values).all():
        position = np.argwhere(~np.isfinite(values))[0, -1]
        raise AsdpoolError(f"{entries[position].path}: its score is not finite")
    return values


def section_terms(rule: Rule, entries: Sequence[Entry], scores: ArrayLike) -> Floats | None:
    """The terms, (..., len(rule.terms)), of one section's test clips and their scores (..., M).

    Unlabelled clips do not count. A term is NaN where its domain lacks a class, and the result is
    None where every term would be.
    """
    return Classes(entries).terms(rule, checked_scores(entries, scores))


def combine_terms(
    rule: Rule, terms: Sequence[ArrayLike] | Floats, machines: Sequence[str]
) -> Floats:
    """The official figure, (...,), from the terms of some sections and the machine of each.

    Terms that are NaN, because a section lacks a domain, do not count.
    """
    if len(terms) == 0 or len(terms) != len(machines):
        raise AsdpoolError(f"cannot combine {len(terms)} sections of {len(machines)} machines")
    arrays = [np.asarray(section, dtype=np.float64) for section in terms]
    if rule is Rule.MEAN:
        means = [(section[..., 0] + section[..., 1]) / 2 for section in arrays]
        by_machine = group_by(range(len(means)), machines.__getitem__).values()
        return _mean([_mean([means[row] for row in rows]) for rows in by_machine])
    joined = np.concatenate(arrays, axis=-1)
    present = ~np.isnan(joined).all(axis=tuple(range(joined.ndim - 1)))
    return harmonic_mean(joined[..., present])


def _mean(values: Sequence[Floats]) -> Floats:
    # Adding one by one rounds a setting alike whether it is alone or among others.
    return sum(values[1:], values[0]) / len(values)
