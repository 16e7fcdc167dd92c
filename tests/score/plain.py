"""The method written out in float64, slowly, as the yardstick of the engine."""

import numpy as np


def distances(x, y, metric="euclidean"):
    x, y = (np.asarray(a, np.float64).reshape(len(a), -1) for a in (x, y))
    if metric == "cosine":
        x, y = (a / np.linalg.norm(a, axis=1, keepdims=True) for a in (x, y))
    squared = np.array([np.square(y - row).sum(axis=1) for row in x])
    return squared / 2 if metric == "cosine" else np.sqrt(squared)


class Plain:
    def __init__(self, references, k=1, metric="euclidean", groups=None, cap=None):
        keep = np.sort(np.unique(references, axis=0, return_index=True)[1])
        groups = keep if groups is None else np.asarray(groups)[keep]
        self.references, self.metric = references[keep], metric
        between = distances(self.references, self.references, metric)
        between[groups[:, None] == groups] = np.inf
        self.log_between = np.log(between)
        self.b = np.log(np.sort(between, axis=1)[:, :k].mean(axis=1))
        if cap is not None:
            self.b = np.minimum(self.b, np.quantile(self.b, cap))

    def score(self, tests, alpha):
        return (np.log(distances(tests, self.references, self.metric)) - alpha * self.b).min(axis=1)

    def own(self, alpha):
        return (self.log_between - alpha * self.b).min(axis=1)

    def least_variance(self):
        return min(self.own(alpha).var() for alpha in np.linspace(0, 2, 401))

    def closed_form(self):
        d, b = self.log_between.min(axis=1), self.b[self.log_between.argmin(axis=1)]
        return np.cov(d, b)[0, 1] / b.var(ddof=1)
