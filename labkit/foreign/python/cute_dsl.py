"""CuTe DSL. It compiles and runs its own host code, which cute_runtime.py has given a library."""

import importlib.util

from cutlass.base_dsl.jit_executor import JitExecutor

from labkit.foreign.frontends import cute_compiler
from labkit.foreign.python.bindings import served
from labkit.foreign.python.emulation import Emulation


def install(emulation: Emulation) -> None:
    cute_compiler.embedding_ptx().start()
    cute_compiler.describing_card(str(emulation.target)).start()
    JitExecutor.run_compiled_program = served(emulation, JitExecutor.run_compiled_program)
    if importlib.util.find_spec("tvm_ffi"):
        from cutlass.cutlass_dsl import tvm_ffi_provider as ffi

        for kind in ffi.TVMFFIJitCompiledFunction, ffi.TVMFFIJitCompiledFunctionWithKwargs:
            kind.__call__ = served(emulation, kind.__call__)
