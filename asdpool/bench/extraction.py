"""The encoders against the machine's matrix-product rate."""

import shutil
from collections.abc import Iterator
from functools import partial

import torch

from asdpool.bench.limits import product_rate
from asdpool.bench.measure import Row, race, speedup
from asdpool.bench.standins import clip_flops, standin_encoder
from asdpool.bench.workload import Workload, noise

_ENCODERS = ("beats", "eat-base", "eat-large", "dasheng", "openl3")


def encoders(workload: Workload) -> Iterator[Row]:
    """Full-size models with random weights, on a GPU too where there is one."""
    seconds = workload.size(10, 1)
    for device in ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]:
        for name in ["dasheng"] if workload.quick else _ENCODERS:
            encoder = standin_encoder(name, workload.scratch / "weights", device)
            samples = seconds * encoder.info.sample_rate
            waves = noise((encoder.batch_size(samples), samples))
            encoder.encode(waves[:, : samples // 4])
            rounds = workload.size(1 if name == "openl3" else 3, 1)
            taken = race({name: partial(encoder.encode, waves)}, rounds)[name]
            rate = product_rate(workload.size(3, 1), device)
            limit = {f"its FLOPs at {rate / 1e9:.0f} GFLOP/s": clip_flops(name, samples) / rate}
            yield speedup(f"{name} on {device}, a clip of {seconds} s", taken / len(waves), limit)
            shutil.rmtree(workload.scratch / "weights")
