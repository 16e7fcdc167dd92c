from .suite import run_benchmark as run_benchmark
