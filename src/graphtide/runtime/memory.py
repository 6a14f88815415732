"""Available memory, so that a job that cannot fit fails at its start instead of being killed by the OS."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

lazy import psutil

from graphtide.errors import InputError

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
# Smaller allocations are not checked: querying the OS takes longer than reading one live event.
NEGLIGIBLE_BYTES = 50_000_000


def get_available_bytes() -> int:
    """Return the bytes that this process can allocate without swapping or exceeding a cgroup limit."""
    return max(0, min([psutil.virtual_memory().available, *_read_cgroup_free_bytes()]))


def require_memory(required_bytes: float, operation: str, advice: str) -> None:
    """Raise `InputError` unless `required_bytes` are available. `operation` is a phrase such as "Reading log.csv"."""
    if required_bytes > NEGLIGIBLE_BYTES and required_bytes > (available := get_available_bytes()):
        raise InputError(
            f"{operation} needs about {format_bytes(required_bytes)} of memory, "
            f"but only {format_bytes(available)} is available. {advice}"
        )


def format_bytes(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:,.0f} MB"


def _read_cgroup_free_bytes() -> Iterator[int]:
    """Yield the bytes left under the limit of this process's cgroup and of each ancestor. Page cache counts as free."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # cgroup v2
            root, limit, usage, prefix = CGROUPS, "memory.max", "memory.current", ""
        elif "memory" in controllers.split(","):
            root, limit, usage, prefix = CGROUPS / "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
        else:
            continue
        cgroup_path = Path(group.lstrip("/"))
        for directory in (root / level for level in (cgroup_path, *cgroup_path.parents)):
            with suppress(OSError, ValueError):  # No such level inside a container, or the limit is "max".
                stats = dict(entry.split() for entry in (directory / "memory.stat").read_text().splitlines())
                cache_bytes = sum(int(stats.get(f"{prefix}{state}_file", 0)) for state in ("active", "inactive"))
                yield int((directory / limit).read_text()) - int((directory / usage).read_text()) + cache_bytes
