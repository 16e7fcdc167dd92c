"""Benchmarks of growth and of long runs, which matter to those who work on asdpool."""
