"""Fetching an edition of DCASE Task 2, audio and labels, into the layout that `run` reads."""
