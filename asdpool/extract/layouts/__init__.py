"""Finding a data set's clips, and what folders, names or a manifest say about each."""

from asdpool.extract.layouts.dataset import Dataset, dataset_entries, find_dataset
from asdpool.extract.layouts.names import AUDIO_SUFFIXES
from asdpool.extract.layouts.walk import walk_files

__all__ = ["AUDIO_SUFFIXES", "Dataset", "dataset_entries", "find_dataset", "walk_files"]
