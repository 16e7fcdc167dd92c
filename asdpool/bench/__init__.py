"""Throughput, beside the baselines and the machine's limits."""

from typing import TYPE_CHECKING

from asdpool.common.lazy import lazy_exports

if TYPE_CHECKING:
    from asdpool.bench.suite import run_benchmark

__all__ = ["run_benchmark"]
__getattr__ = lazy_exports(__name__, {"run_benchmark": "suite"})
