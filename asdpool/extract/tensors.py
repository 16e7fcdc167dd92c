"""Reading the tensors that ``torch.save`` and safetensors write, without running anything."""

import pickle
import threading
import warnings
from pathlib import Path

import torch
from safetensors.torch import load_file

from asdpool.common.errors import ClipError

_quiet = threading.Lock()  # the warning filters belong to the whole process


def load_tensors(file: Path, *, mapped: bool) -> object:
    """The file's tensor, or the dictionaries and lists of them. Only a plain zip can be mapped."""
    try:
        if file.suffix.lower() == ".safetensors":
            return load_file(file)
        with _quiet, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="torch")  # about pickle protocols
            return torch.load(file, "cpu", weights_only=True, mmap=mapped)
    except Exception as error:  # the parsers raise whatever a damaged byte leads them to
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise ClipError(
                "it holds Python objects other than tensors, and loading those could run code; "
                "save the tensor alone, such as output.last_hidden_state, or a dict of tensors"
            ) from error
        # Not torch's own words, some of which advise turning the safety check off.
        raise ClipError(
            "it is truncated, damaged or not a file of tensors; save it again"
        ) from error
