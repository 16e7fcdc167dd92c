from contextlib import contextmanager

import pytest

from asdpool import AsdpoolWarning


@contextmanager
def notes_of_kind(kind, naming=None):
    """Expect notes of this kind only, and one that holds the pattern `naming`."""
    with pytest.warns(AsdpoolWarning, match=naming) as caught:
        yield
    assert {note.message.kind for note in caught if note.category is AsdpoolWarning} == {kind}
