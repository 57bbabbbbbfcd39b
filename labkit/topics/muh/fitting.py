"""Compiling variants, and whether what the compiler made of each fits the hardware."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.core.launch import CompiledKernel, default_arch
from labkit.hardware.occupancy import Occupancy, occupancy
from labkit.hardware.targets import OLDEST, Target
from labkit.results import Run
from labkit.topics.constants import compile_with_constants
from labkit.topics.muh import cards, variants
from labkit.topics.muh.cards import Hardware
from labkit.topics.muh.names import Vendor
from labkit.topics.muh.policy import Policy
from labkit.topics.muh.variants import DoesNotFit, Stage, Variant


@dataclass(frozen=True)
class Compiled:
    """One stage of a variant."""

    kernel: CompiledKernel
    threads: int
    storage_bytes: int
    arch: str

    @property
    def shared_bytes(self) -> int:
        return self.storage_bytes + self.kernel.resources.shared_bytes

    @property
    def occupancy(self) -> Occupancy:
        registers = self.kernel.resources.registers
        return occupancy(Target.parse(self.arch), self.threads, registers, self.shared_bytes)

    def __call__(self, blocks: int, args: tuple[Any, ...], options: dict[str, Any]) -> Run:
        return self.kernel(max(blocks, 1), self.threads, args, self.storage_bytes, **options)


_compiled: dict[tuple[Variant, str], list[Compiled]] = {}


def _program(wanted: list[Variant]) -> tuple[str, list[list[Stage]]]:
    """Source with a namespace for each variant, and their stages as that source names them."""
    lines = [f"#include {file}" for file in sorted({f for each in wanted for f in each.includes})]
    for number, variant in enumerate(wanted):
        lines += [f"namespace v{number} {{", variant.policy.to_cpp(), variant.function, "}"]
    stages = [[s.inside(f"v{n}") for s in variant.stages] for n, variant in enumerate(wanted)]
    return "\n".join(lines), stages


def storage_bytes(policies: list[Policy], shapes: list[tuple[int, int]]) -> np.ndarray:
    """By [policy, shape], a reduce's or scan's shared memory. No kernel is compiled for it."""
    source, stages = _program([variants.typical(policy) for policy in policies])
    sizeofs = [
        re.sub(r"v\d+::Policy::\w+", rf"Reshaped<\g<0>, {threads}, {items}>", main.size)
        for main, *_ in stages
        for threads, items in shapes
    ]
    sizes = compile_with_constants(source, sizeofs, default_arch(), name="muh.cu")[1]
    return np.reshape(sizes, (len(policies), len(shapes)))


def compile_together(wanted: Iterable[Variant], arch: str) -> None:
    """In one program, because reading CUB's headers takes longer than most kernels do."""
    new = [each for each in dict.fromkeys(wanted) if (each, arch) not in _compiled]
    if not new:
        return
    source, stages = _program(new)
    sizeofs = {stage.kernel: stage.size for each in stages for stage in each}
    module, values = compile_with_constants(
        source, list(sizeofs.values()), arch, instantiate=sizeofs, name="muh.cu"
    )
    sizes = dict(zip(sizeofs, values, strict=True))
    for variant, own in zip(new, stages, strict=True):
        _compiled[variant, arch] = [
            Compiled(module[stage.kernel], stage.threads, sizes[stage.kernel], arch)
            for stage in own
        ]


def prepare(policies: Iterable[Policy], dtype: Any = None) -> None:
    """Compile these policies' kernels in one program, which is quicker than one at a time."""
    compile_together([variants.typical(policy, dtype) for policy in policies], default_arch())


@dataclass(frozen=True, repr=False)
class Fit:
    """The figures are the main kernel's. The objections cover all of the policy's kernels."""

    policy: Policy
    hardware: Hardware
    formula_bytes: int  # muh's threads × items × size
    shared_bytes: int  # the compiler's
    registers: int
    spill_bytes: int
    occupancy: Occupancy
    arch: str
    objections: tuple[str, ...]

    @property
    def fits(self) -> bool:
        return not self.objections

    @property
    def formula_fits(self) -> bool:
        return self.formula_bytes <= self.hardware.max_shared_memory_per_block

    def __repr__(self) -> str:
        verdict = "fits" if self.fits else "does not fit"
        limit, held = self.hardware.max_shared_memory_per_block, self.occupancy
        return "\n  ".join(
            [
                "{} {}x{} ".format(self.policy.NAME, *self.policy.shape)
                + f"{verdict} {self.hardware.name}{': ' * bool(self.objections)}"
                + "; ".join(self.objections),
                f"shared memory: {self.shared_bytes:,} bytes by the compiler, "
                f"{self.formula_bytes:,} by muh's formula, of {limit:,}",
                f"compiled for NVIDIA's {self.arch}: {self.registers} registers, "
                f"{self.spill_bytes} bytes spilled",
                f"occupancy there: {held.fraction:.0%}; blocks an SM: {held.blocks}, "
                f"limited by {held.limited_by}",
            ]
        )


def fit(policy: Policy, dtype: Any = None, hardware: Any = None) -> Fit:
    """Whether a policy's kernels fit. By default the types and hardware are the policy's own."""
    if not isinstance(policy, Policy):
        raise TypeError(f"fit takes a policy from select or cub_policy, not {policy!r}")
    card = policy.hardware if hardware is None else cards.hardware(hardware)
    arch = default_arch()
    if card.at_least(Vendor.nvidia, OLDEST.capability):
        own = Target(card.arch_version)
        arch = arch if Target.parse(arch).capability == own.capability else str(own)
    return fit_of(variants.typical(policy, dtype), card, arch)


def fit_of(variant: Variant, card: Hardware, arch: str) -> Fit:
    compile_together([variant], arch)
    stages = _compiled[variant, arch]
    needs = {
        "bytes of shared memory": max(each.shared_bytes for each in stages),
        "threads a block": max(each.threads for each in stages),
        "registers a thread": max(each.kernel.resources.registers for each in stages),
    }
    limits = (
        card.max_shared_memory_per_block,
        card.max_threads_per_block,
        card.max_registers_per_thread,
    )
    objections = tuple(
        f"it needs {need:,} {what}, and the limit is {limit:,}"
        for (what, need), limit in zip(needs.items(), limits, strict=True)
        if need > limit
    )
    main, (threads, items) = stages[0], variant.policy.shape
    resources = main.kernel.resources
    return Fit(
        variant.policy,
        card,
        threads * items * variant.item_size,
        main.shared_bytes,
        resources.registers,
        resources.spill_stores,
        main.occupancy,
        arch,
        objections,
    )


def runnable(variant: Variant) -> list[Compiled]:
    """The variant's kernels for this machine, if they fit the hardware that the policy is for."""
    arch = default_arch()
    verdict = fit_of(variant, variant.policy.hardware, arch)
    if not verdict.fits:
        raise DoesNotFit(repr(verdict))
    return _compiled[variant, arch]


def unused_fields(policy: Policy, dtype: Any = None) -> dict[str, str]:
    """The fields that have no effect on the policy's kernels, each with the reason."""
    return variants.typical(policy, dtype).unused
