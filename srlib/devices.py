"""Where the work runs, and how much memory it has there."""

import platform
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from srlib.errors import SrlibError

if TYPE_CHECKING:  # reading an image asks about memory, and must not wait seconds for torch
    import torch

# What torch's CPU allocator, C++, oneDNN and Apple's GPU say in a plain RuntimeError when an allocation fails.
ALLOCATION_FAILED = ("DefaultCPUAllocator", "bad_alloc", "could not create a primitive", "MPS backend out of memory")


def default_device() -> "torch.device":
    """An NVIDIA card that this torch can use, or else the CPU."""
    import torch

    if not usable_cards():
        return torch.device("cpu")
    if torch.cuda.current_device() not in usable_cards():  # an old card that drives the screen may come first
        torch.cuda.set_device(usable_cards()[0])
    return torch.device("cuda")


@cache
def usable_cards() -> tuple[int, ...]:
    """The cards' numbers. Torch also counts those whose driver is too old, and those that it has no code for."""
    import torch

    with warnings.catch_warnings(action="ignore"):  # `srlib check` gives the reasons
        if not torch.cuda.is_available():
            return ()
        return tuple(card for card in range(torch.cuda.device_count()) if _has_code_for(card))


def _has_code_for(card: int) -> bool:
    """Machine code ("sm") serves its own generation from its version up, and portable code all later cards."""
    import torch

    if torch.version.hip:  # AMD's cards have other names
        return True
    capability = torch.cuda.get_device_capability(card)
    for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list())):
        built_for = divmod(int(number), 10)
        if built_for <= capability and (kind == "compute" or built_for[0] == capability[0]):
            return True
    return False


def device_of(model: "torch.nn.Module") -> "torch.device":
    import torch

    return next(chain(model.parameters(), model.buffers()), torch.empty(0)).device


@contextmanager
def true_float32() -> Iterator[None]:
    """No autocast and no TF32, which keeps 10 of float32's 23 bits and is cuDNN's default. All is put back after."""
    import torch

    backends: Any = torch.backends
    switches = (backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul)
    before = [switch.fp32_precision for switch in switches]

    def choose(precisions: list[str]) -> None:
        # Torch has older switches for the same things, and raises where the two sets disagree.
        backends.cudnn.allow_tf32 = precisions[0] == "tf32"
        backends.cuda.matmul.allow_tf32 = precisions[2] == "tf32"
        if precisions[3] == "bf16":
            torch.set_float32_matmul_precision("medium")
        for switch, precision in zip(switches, precisions, strict=True):
            switch.fp32_precision = precision

    choose(["ieee"] * len(switches))
    try:
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            yield
    finally:
        choose(before)


def is_float32_required() -> bool:
    """Whether this is inside `true_float32`."""
    import torch

    backends: Any = torch.backends
    return backends.cudnn.conv.fp32_precision == "ieee"


def describe(device: "torch.device") -> str:
    """The hardware's name, for records."""
    import torch

    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return f"Apple's GPU (macOS {platform.mac_ver()[0]})"
    cpuinfo = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    return f"{name[1] if name else platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"


@cache
def memory_bytes() -> int:
    """The machine's memory, or less where a container or a cluster's job sets a limit."""
    return min([psutil.virtual_memory().total, *control_group_limits(Path("/"))])


def spare_bytes() -> int:
    """How much more this process may take, within the machine, its container and `ulimit`."""
    process = psutil.Process()
    held = process.memory_info()
    if not psutil.LINUX:
        return memory_bytes() - held.rss
    spare = memory_bytes() - (held.rss - held.shared)  # mapped files, such as a decoded set, give way
    for kind, used in ((psutil.RLIMIT_DATA, held.data), (psutil.RLIMIT_AS, held.vms)):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            spare = min(spare, limit - used)
    return spare


def free_bytes() -> int:
    """How much more it can take just now, beside the other programs."""
    return min(spare_bytes(), psutil.virtual_memory().available)


def require_memory(needed: int, purpose: str) -> None:
    """Large work asks first: a container kills what passes its limit, and oneDNN may crash when an allocation fails."""
    if needed > (spare := spare_bytes()):
        raise SrlibError(f"{purpose} needs {needed / 1e9:.2f} GB of memory, and only {spare / 1e9:.2f} are left")


@contextmanager
def naming_lack_of_memory(purpose: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise SrlibError(f"{purpose} ran out of memory") from None


def is_out_of_memory(error: BaseException) -> bool:
    torch = sys.modules.get("torch")
    if isinstance(error, MemoryError) or (torch and isinstance(error, torch.OutOfMemoryError)):
        return True
    return isinstance(error, RuntimeError) and any(words in str(error) for words in ALLOCATION_FAILED)


def control_group_limits(root: Path) -> list[int]:
    """Linux's memory limits on this process's control group and those above it, in version 2 or 1."""
    limits = []
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):  # a container may see its own group at the top
            with suppress(OSError, ValueError):  # no such group here, or "max"
                limits.append(int((root / "sys/fs/cgroup" / controllers / folder / name).read_text()))
    return limits
