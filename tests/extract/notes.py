from contextlib import contextmanager

import pytest

from asdpool import AsdpoolWarning


@contextmanager
def noted(kind, naming=""):
    """The block gives a note of this kind, which names this clip, folder or layer."""
    with pytest.warns(AsdpoolWarning) as caught:
        yield
    notes = [entry.message for entry in caught if entry.category is AsdpoolWarning]
    assert any(note.kind == kind and naming in str(note) for note in notes), notes
