"""What a program can do around the compiled kernels without importing Numba itself."""

from contextlib import AbstractContextManager, nullcontext


class KernelHooks:
    """The library's do nothing. `stage` is a kernel's subpackage, and any thread may call."""

    def loading(self, stage: str) -> AbstractContextManager[None]:
        """Surrounds the search for a kernel on disk, and its compiling if it is not there."""
        return nullcontext()

    def compiling(self, stage: str) -> None:
        """Called when a kernel was not on disk."""


kernel_hooks = KernelHooks()
