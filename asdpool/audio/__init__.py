"""Decoding recordings, tables of samples and streams into waves."""
