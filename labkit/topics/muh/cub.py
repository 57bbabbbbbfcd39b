"""CUB's own policies, from its unmodified selectors, which NVRTC evaluates at compile time."""

from collections.abc import Iterable, Mapping
from typing import Any

from labkit.hardware.targets import Target
from labkit.topics.constants import compile_with_constants
from labkit.topics.muh import names
from labkit.topics.muh.cards import CARDS, Hardware
from labkit.topics.muh.layouts import LAYOUTS, CubTransformPolicy
from labkit.topics.muh.names import Algorithm, Name, Origin, Type, Vendor
from labkit.topics.muh.policy import Policy, Reason, field_types
from labkit.topics.muh.problems import Inputs, flags, inputs_of

ARCHS = {"sm_80": CARDS["a100"], "sm_90": CARDS["h100"], "sm_100": CARDS["b200"]}
_TYPES = {"boolean": "bool", "float32": "float", "float64": "double"}
_TYPES |= {"int128": "__int128", "uint128": "unsigned __int128"}
_OPERATIONS = {"plus": "cuda::std::plus<>", "min": "cuda::minimum<>", "max": "cuda::maximum<>"}
_SCOPES = {
    names.DelayKind: "cub::LookbackDelayAlgorithm",
    names.ScanAlgorithm: "cub::ScanAlgorithm",
    names.TransformAlgorithm: "cub::TransformAlgorithm",
}
_answers: dict[str, Policy] = {}


def cub_policy(algorithm: str, arch: str = "sm_90", **inputs: Any) -> Any:
    """CUB's policy for the inputs that `select` takes. Scan also takes `contiguous_input`."""
    return cub_policies([(algorithm, arch, inputs)])[0]


def cub_policies(problems: Iterable[tuple[str, str, Mapping[str, Any]]]) -> list[Any]:
    """`cub_policy` for each (algorithm, arch, inputs), in one run of the compiler."""
    asked = [_checked(*problem) for problem in problems]
    if new := {repr(problem): problem for problem in asked if repr(problem) not in _answers}:
        _answers.update(zip(new, _evaluate(list(new.values())), strict=True))
    return [_answers[repr(problem)] for problem in asked]


def cub_version(number: int) -> str:
    """CUB_VERSION as text."""
    return f"{number // 100000}.{number // 100 % 1000}.{number % 100}"


def _evaluate(asked: list[tuple[Algorithm, str, Inputs]]) -> list[Policy]:
    lines = ['#include "muh/cub_selectors.cuh"']
    lines += sorted({_include(algorithm) for algorithm, _, _ in asked})
    expressions = []
    for number, (algorithm, arch, inputs) in enumerate(asked):
        capability = f"cuda::compute_capability{{{Target.parse(arch).capability}}}"
        part = ".lookback" * (algorithm == "batch_memcpy")
        lines.append(
            f"constexpr auto p{number} = {_selector(algorithm, inputs)}({capability}){part};"
        )
        types = field_types(_layout(algorithm))
        expressions += [_as_int(f"p{number}.{path}", kind) for path, kind in types.items()]
    _, values = compile_with_constants(
        "\n".join(lines), ["CUB_VERSION", *expressions], "sm_80", name="muh.cu"
    )
    version, *numbers = values
    remaining = iter(numbers)
    rule = f"the selector of CUB {cub_version(version)}"
    return [_policy(*problem, remaining, rule) for problem in asked]


def _checked(algorithm: str, arch: str, given: Mapping[str, Any]) -> tuple[Algorithm, str, Inputs]:
    name, given = Algorithm.checked("algorithm", algorithm), dict(given)
    plain = f"sm_{Target.parse(arch).capability}"
    extra = flags(contiguous_input=given.pop("contiguous_input", True)) if name == "scan" else {}
    return name, plain, inputs_of(name, given) | extra


def _include(algorithm: Algorithm) -> str:
    file = "for" if algorithm == "for_each" else algorithm
    return f"#include <cub/device/dispatch/tuning/tuning_{file}.cuh>"


def _layout(algorithm: Algorithm) -> type[Policy]:
    return CubTransformPolicy if algorithm == "transform" else LAYOUTS[algorithm]


def _type(kind: Type, size: int) -> str:
    return f"Other<{size}>" if kind == Type.other else _TYPES.get(kind, f"cuda::std::{kind}_t")


def _selector(algorithm: Algorithm, inputs: Inputs) -> str:
    """An object of CUB's that maps a compute capability to the policy."""
    operation = _OPERATIONS.get(inputs.get("operation_t", ""), "OtherOperation")
    offset = f"cuda::std::uint{8 * inputs.get('offset_size', 4)}_t"
    if algorithm == "reduce":
        level = f"cuda::execution::determinism::__determinism_t::__{inputs['determinism']}"
        types = [_type(inputs["accum_t"], inputs["accum_size"]), offset, operation, level]
    elif algorithm == "scan":
        value = _type(inputs["input_type"], inputs["input_value_size"])
        total = _type(inputs["accum_type"], inputs["accum_size"])
        source = f"{value}*" if inputs["contiguous_input"] else f"Scattered<{value}>"
        types = [source, f"{total}*", total, offset, operation]
    elif algorithm == "topk":
        types = [f"Other<{inputs['key_size']}>"]
    elif algorithm == "transform":
        types = _transform_types(inputs)
    else:
        return f"cub::detail::{algorithm}::policy_selector{{}}"
    return f"cub::detail::{algorithm}::policy_selector_from_types<{', '.join(types)}>{{}}"


def _transform_types(inputs: Inputs) -> list[str]:
    """muh knows only the extreme sizes. The first input gets the least, and the rest the most."""

    def element(size: int) -> str:
        if not inputs["all_trivially_relocatable"]:
            return f"Pinned<{size}>"
        return _type(Type(f"int{8 * size}") if size in (1, 2, 4, 8, 16) else Type.other, size)

    least, most = element(inputs["min_elem_size"]), element(inputs["max_elem_size"])
    sources = [
        f"{each}*" if inputs["all_contiguous"] else f"Scattered<{each}>"
        for each in [least, *[most] * inputs["num_inputs"]][: inputs["num_inputs"]]
    ]
    stable = str(inputs["requires_stable_address"]).lower()
    return [stable, "true", f"cuda::std::tuple<{', '.join(sources)}>", f"{most}*"]


def _as_int(expression: str, kind: Any) -> str:
    """An enumerator becomes its place in our own list of the names."""
    if not issubclass(kind, Name):
        return expression
    members = ", ".join(f"{_SCOPES.get(kind, 'cub')}::{name}" for name in kind)
    return f"place_of({expression}, {members})"


def _policy(algorithm: Algorithm, arch: str, inputs: Inputs, numbers: Any, rule: str) -> Policy:
    layout = _layout(algorithm)
    values = {
        path: list(kind)[number] if issubclass(kind, Name) else kind(number)
        for (path, kind), number in zip(field_types(layout).items(), numbers, strict=False)
    }
    if algorithm == "scan":
        wanted = ("algorithm", values["algorithm"])
        values = {path: each if path.startswith(wanted) else None for path, each in values.items()}
    reason = Reason(f"{rule} for {arch}", Origin.cub)
    chosen = {path: (value, reason) for path, value in values.items()}
    return layout.build(values, hardware=_card(arch), inputs=inputs, chosen=chosen)


def _card(arch: str) -> Hardware:
    capability = Target.parse(arch).capability
    return ARCHS.get(arch) or Hardware(name=arch, vendor=Vendor.nvidia, arch_version=capability)
