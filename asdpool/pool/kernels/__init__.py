"""The compiled side of pooling. Importing any module here imports Numba."""
