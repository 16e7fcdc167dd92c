"""The exact search for nearest neighbours: float32 shortlists pairs, and float64 measures them."""

from asdpool.score.neighbours.density import Density as Density
