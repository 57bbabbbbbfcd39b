"""What CuTe DSL's compiler does differently for labkit, as patches to start or to enter."""

import re
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

from cutlass._mlir import ir
from cutlass.base_dsl.compiler import Compiler
from cutlass.utils import HardwareInfo

from labkit.foreign.runtime.card import Card
from labkit.hardware.targets import Target

_usual_compile = Compiler.compile


def embedding_ptx() -> Any:
    """The host code then loads its kernels from PTX, even after it is saved and loaded again."""
    return mock.patch.object(Compiler, "compile", _compile)


def describing_card(arch: str) -> Any:
    """The DSL would find these figures with a kernel that it keeps only as machine code."""
    card = Card(Target.parse(arch))
    return mock.patch.multiple(
        HardwareInfo,
        __init__=lambda *_, **__: None,
        get_device_multiprocessor_count=lambda _: card.multiprocessors,
        get_l2_cache_size_in_bytes=lambda _: card.cache_bytes,
        get_max_active_clusters=lambda _, cluster_size, *__, **___: (
            card.multiprocessors // cluster_size
        ),
    )


def _compile(compiler: Any, module: Any, pipeline: str, *args: Any, **kwargs: Any) -> Any:
    with tempfile.TemporaryDirectory(prefix="labkit-") as scratch:
        if "dump-ptx-path" not in pipeline:  # which is what the DSL's --keep-ptx adds
            option = f"dump-ptx-path='{scratch}/kernels' "
            pipeline = pipeline.replace("cute-to-nvvm{", "cute-to-nvvm{" + option)
        module = _usual_compile(compiler, module, pipeline, *args, **kwargs)
        if named := re.search(r"dump-ptx-path='([^']*)'.*cubin-chip=(\w+)", pipeline):
            _embed(module, Path(f"{named[1]}.{named[2]}.ptx"))
    return module


def _embed(module: Any, file: Path) -> None:
    """In place of the fat binary. Code that launches no kernel has none."""
    symbols = ir.SymbolTable(module.operation)
    if "kernels_binary" in symbols:
        text = file.read_bytes().rstrip(b"\0") + b"\0"
        attributes = symbols["kernels_binary"].attributes
        with module.context:
            attributes["value"] = ir.StringAttr.get(text)
            array = ir.Type.parse(f"!llvm.array<{len(text)} x i8>")
            attributes["global_type"] = ir.TypeAttr.get(array)
