"""Finding a data set's clips, and what folders, names or a manifest say about each."""

from asdpool.data.dataset import Dataset, dataset_entries, find_dataset
from asdpool.data.layouts.names import AUDIO_SUFFIXES
from asdpool.data.walk import walk_files

__all__ = ["AUDIO_SUFFIXES", "Dataset", "dataset_entries", "find_dataset", "walk_files"]
