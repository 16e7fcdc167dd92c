"""Listening to a machine day and night: from a pipe, a folder or blocks of samples to events."""
