"""The paper's formulas for one clip ``(time, values)``, in plain float64."""

import numpy as np
from numpy.testing import assert_array_less

from asdpool.pool import parse_pooling, parse_preprocessing

TOLERANCE = 2e-4


def preprocess(x, text):
    steps = parse_preprocessing(text)
    x = {"none": x, "clamp": np.maximum(x, 0.1), "zero": np.where(x < 0.1, 0, x)}[steps.low]
    spikes = {"none": x, "tanh": np.tanh(x), "smooth-tanh": 0.5 + np.tanh(x - 0.5)}[steps.high]
    return np.where(x > 0.5, spikes, x)


def gwrp(x, r):
    weights = r ** np.arange(len(x))
    return weights @ np.sort(x, axis=0)[::-1] / weights.sum()


def rdp_log_weights(x, gamma):
    deviations = np.linalg.norm(x - x.mean(axis=0), axis=1)
    relative = deviations / deviations.max() if deviations.max() > 0 else deviations
    return gamma * (np.log1p(relative) - np.log1p(relative.max()))


def rdp(x, gamma):
    weights = np.exp(rdp_log_weights(x, gamma))
    return weights @ x / weights.sum()


def weighted_gem(x, log_weights, p):
    """Through logarithms, since 1000^200 overflows float64 too. Good for p from 1e-9 on."""
    with np.errstate(divide="ignore", invalid="ignore"):
        terms = p * np.log(np.maximum(x, 0)) + log_weights[:, np.newaxis]
        peak = terms.max(axis=0)
        mean = np.exp(terms - peak).sum(axis=0) / np.exp(log_weights).sum()
        return np.where(peak > -np.inf, np.exp((peak + np.log(mean)) / p), 0)


FORMULAS = {
    "mean": lambda x: x.mean(axis=0),
    "max": lambda x: x.max(axis=0),
    "gwrp": gwrp,
    "gem": lambda x, p: weighted_gem(x, np.zeros(len(x)), p),
    "rdp": rdp,
    "rdp-gem": lambda x, gamma, p: weighted_gem(x, rdp_log_weights(x, gamma), p),
}


def expected(clip, spec, preprocessing="none"):
    pooling = parse_pooling(spec)
    x = preprocess(np.asarray(clip, np.float64).reshape(len(clip), -1), preprocessing)
    return FORMULAS[pooling.operator](x, **pooling.parameters).reshape(np.shape(clip)[1:])


def assert_close(vector, wanted, clip, note=""):
    """Each column is held to its own scale, which is stricter than the whole clip's."""
    scale = np.abs(np.asarray(clip, np.float64)).max(axis=0)
    assert vector.shape == wanted.shape
    assert np.isfinite(vector).all(), note
    assert_array_less(np.abs(vector - wanted), TOLERANCE * scale + 1e-44, err_msg=str(note))
