"""The encoders that run in torch, and their shared parts."""
