"""How much memory a job may take."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from asdpool.common.errors import AsdpoolError

_SAFE_SHARE = 0.6
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_CGROUP = Path("/sys/fs/cgroup")


def parse_size(size: int | str, name: str = "memory") -> int:
    """Bytes from ``8G``, ``500MB``, ``1.5GiB`` or a plain number. ``i`` means powers of 1024."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if not match or not float(match[1]):
        raise AsdpoolError(f"{name} is a size such as 8G or 500MB, not {size!r}")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** _UNITS[match[2] or ""])


def resident() -> int:
    """The bytes that this process holds now."""
    return int(psutil.Process().memory_info().rss)


def default_limit() -> int:
    """The resident bytes plus a safe share of the free memory, within any cgroup's limit."""
    held, free = resident(), int(psutil.virtual_memory().available)
    free = min([free, *(limit - held for limit in _cgroup_limits())])
    return held + int(_SAFE_SHARE * max(free, 0))


def _cgroup_limits() -> Iterator[int]:
    """Containers and SLURM jobs are killed at these, however much the machine has free."""
    with suppress(OSError):
        groups = re.findall(r"(?m)^\d+:(memory|):/(.*)", Path("/proc/self/cgroup").read_text())
        for controller, group in groups:
            name = "memory.limit_in_bytes" if controller else "memory.max"
            for folder in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):
                    yield int((_CGROUP / controller / folder / name).read_text())
