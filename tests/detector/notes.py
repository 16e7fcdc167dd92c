"""Checking notes by their kind, and by the figures and names in them."""

import warnings
from contextlib import contextmanager

from asdpool import AsdpoolWarning


@contextmanager
def notes_by_kind():
    """Gives a dictionary, which after the block has the text of all notes of each kind."""
    texts = {}
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield texts
    for note in (warning.message for warning in caught if warning.category is AsdpoolWarning):
        texts[note.kind] = f"{texts.get(note.kind, '')}{note}\n"


@contextmanager
def noted(kind, *facts):
    """The block gives notes of this kind, which hold these facts."""
    with notes_by_kind() as texts:
        yield
    assert kind in texts, texts
    assert [fact for fact in facts if fact not in texts[kind]] == [], texts[kind]
