"""Throughput, beside the baselines."""
