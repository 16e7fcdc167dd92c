"""Frozen encoders from waves to frames. Only the neural ones import torch."""
