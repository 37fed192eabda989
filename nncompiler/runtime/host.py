"""The machine that this process runs on."""

import os
import platform
import sys
import threading
from functools import cache

from llvmlite import binding

LLVM_LOCK = threading.RLock()
"""Held for a whole compilation or link: llvmlite's own lock covers only single calls."""

if sys.platform != "win32":
    os.register_at_fork(
        before=LLVM_LOCK.acquire,
        after_in_parent=LLVM_LOCK.release,
        after_in_child=LLVM_LOCK.release,
    )


@cache
def host_triple() -> str:
    """Windows gets ELF objects, which LLVM's JIT links more reliably than COFF."""
    triple: str = binding.get_process_triple()
    return f"{triple}-elf" if sys.platform == "win32" else triple


@cache
def host_cpu() -> str:
    return str(binding.get_host_cpu_name())


@cache
def host_features() -> frozenset[str]:
    if (sys.platform, platform.machine()) == ("darwin", "arm64"):
        return frozenset({"dotprod"})  # LLVM cannot list them there; every Apple CPU has it.
    return frozenset(name for name, present in binding.get_host_cpu_features().items() if present)
