import itertools
import re

import pytest
import torch

from asdpool.encoders import check
from asdpool.encoders.networks.network import Network
from asdpool.encoders.networks.runtime import Runtime
from tests.extract.encoders.tiny import NAMES
from tests.support import cli, ok


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(check, "CLIP_SECONDS", 1.0)
    monkeypatch.setattr(check, "_LEAST_TIMED_SECONDS", 1e-9)


@pytest.fixture
def device(monkeypatch):
    """Lets the CPU stand for a GPU, whose frames pass through the given function."""

    def install(fault):
        encode = Network.encode

        def on_device(self, waves):
            frames = encode(self, waves)
            return frames if self.options.device == "cpu" else fault(frames)

        monkeypatch.setattr("asdpool.encoders.networks.runtime.choose_device", _the_cpu)
        monkeypatch.setattr(Runtime, "name", "cuda:0 (Stand-in)")
        monkeypatch.setattr(Network, "encode", on_device)

    return install


def _the_cpu(_text):
    return torch.device("cpu")


@pytest.mark.parametrize("name", [*NAMES, "logmel"])
def test_on_a_cpu_it_says_how_little_that_shows(tiny, name):
    weights = ("--weights", tiny[name]) if name in tiny else ()
    out = ok("encoders", "--check", name, "--device", "cpu", *weights).out
    assert "Difference: 0 of a frame's size" in out
    assert "It shows nothing about a GPU." in out
    assert ("is not the" in out) == (name in tiny)


def test_the_speed_is_the_sound_over_the_time_taken(monkeypatch):
    monkeypatch.setattr(check.time, "perf_counter", itertools.count(0, 0.25).__next__)
    out = ok("encoders", "--check", "logmel", "--threads", 2).out
    assert "8.0 times real time, in batches of 2" in out


def test_a_lower_precision_is_compared_with_fp32(tiny):
    arguments = ("--weights", tiny["dasheng"], "--device", "cpu", "--precision", "bf16")
    out = ok("encoders", "--check", "dasheng", *arguments).out
    assert check.LIMITS["fp32"] < float(re.search(r"Difference: (\S+)", out)[1]) < 0.1


def one_odd_frame(frames):
    frames[-1, -1] *= 1.001
    return frames


def no_kernel(_frames):
    raise RuntimeError("CUDA error: no kernel image is available for execution on the device")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (one_odd_frame, "on cuda:0 (Stand-in) in fp32 disagrees with the CPU"),
        (lambda frames: frames[::-1], "disagrees with the CPU"),
        (lambda frames: frames * float("nan"), "gives NaN or infinity"),
        (no_kernel, "cannot run on cuda:0 (Stand-in) (CUDA error: no kernel image"),
    ],
)
def test_a_faulty_device_is_an_error(tiny, device, fault, cause):
    device(fault)
    assert cause in cli("encoders", "--check", "dasheng", "--weights", tiny["dasheng"]).error


def test_a_device_that_only_rounds_otherwise_passes(tiny, device):
    device(lambda frames: frames * (1 + 1e-6))
    out = ok("encoders", "--check", "dasheng", "--weights", tiny["dasheng"]).out
    assert out.endswith("cuda:0 (Stand-in) agrees with the CPU.\n")


def test_what_cannot_be_checked_is_refused(no_weights, tiny):
    assert "lpepino/beats_ckpts" in cli("encoders", "--check", "beats").error
    assert "no encoder 'bets'" in cli("encoders", "--check", "bets").error
    assert "add --check NAME" in cli("encoders", "--weights", tiny["beats"]).error
    assert "is not available" in cli("encoders", "--check", "dasheng", "--device", "cuda:99").error
