"""The known architectures and CPUs, and the choice of a target from a user's options."""

import sys
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass

from nncompiler.backend import CodegenOptions
from nncompiler.errors import Error, unknown_name
from nncompiler.runtime.host import host_cpu, host_features, host_triple

from .isa import aarch64, x86
from .isa.base import InstructionSet
from .target import Target


@dataclass(frozen=True)
class Architecture:
    triple: str
    baseline: str
    """The CPU that is assumed when compiling for another machine."""
    cpus: Mapping[str, frozenset[str]]
    describe: Callable[[Set[str]], InstructionSet]

    @property
    def features(self) -> frozenset[str]:
        return frozenset().union(*self.cpus.values())


_V2 = frozenset({"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"})
_V3 = _V2 | {"avx", "avx2", "fma", "f16c", "bmi", "bmi2"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}


def _cpus(*groups: tuple[str, Set[str]]) -> dict[str, frozenset[str]]:
    return {name: frozenset(features) for names, features in groups for name in names.split()}


ARCHITECTURES = {
    "x86_64": Architecture(
        "x86_64-unknown-linux-gnu",
        "x86-64",
        _cpus(
            ("x86-64", set()),
            ("x86-64-v2 nehalem westmere silvermont goldmont tremont", _V2),
            ("sandybridge ivybridge", _V2 | {"avx"}),
            ("x86-64-v3 haswell broadwell skylake znver1 znver2 znver3", _V3),
            ("alderlake raptorlake meteorlake arrowlake sierraforest", _V3 | {"avxvnni"}),
            ("x86-64-v4 skylake-avx512", _V4),
            ("cascadelake icelake-client icelake-server tigerlake znver4", _V4 | {"avx512vnni"}),
            ("sapphirerapids graniterapids znver5", _V4 | {"avx512vnni", "avxvnni"}),
        ),
        x86.describe,
    ),
    "aarch64": Architecture(
        "aarch64-unknown-linux-gnu",
        "generic",
        _cpus(
            ("generic cortex-a53 cortex-a57 cortex-a72 cortex-a73", set()),
            ("cortex-a55 cortex-a76 cortex-a78 neoverse-n1 neoverse-v1 apple-m1", {"dotprod"}),
        ),
        aarch64.describe,
    ),
}


def choose_target(options: CodegenOptions) -> Target:
    host = host_triple().split("-")[0].replace("arm64", "aarch64")
    name = options.target or host
    if name not in ARCHITECTURES:
        raise unknown_name("target", name, ARCHITECTURES)
    architecture, cpu = ARCHITECTURES[name], options.cpu
    if name == host and cpu in (None, "native", "host"):
        # A CPU's name can imply features that a virtual machine lacks.
        cpu, features = host_cpu(), architecture.features & host_features()
    else:
        cpu = cpu or architecture.baseline
        if cpu not in architecture.cpus:
            raise unknown_name(f"{name} CPU", cpu, architecture.cpus)
        features = architecture.cpus[cpu]
    if options.threads > 1 and sys.platform == "win32":
        raise Error("more than one thread needs POSIX threads, which Windows lacks")
    return Target(
        triple=host_triple() if name == host else architecture.triple,
        cpu=cpu,
        llvm_cpu=architecture.baseline,
        features=features,
        isa=architecture.describe(features),
        tune=cpu,
    )
