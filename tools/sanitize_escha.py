"""For compute-sanitizer: `compute-sanitizer --tool TOOL python -m tools.sanitize_escha`.

It runs the gate, a ragged product and whole layers on device arrays, and so in this process.
"""

import cupy
import numpy as np
from safetensors.numpy import load_file

from labkit.topics import escha
from labkit.topics.escha.layer import Linear
from tests.topics.escha import LINEAR, relative_error

if __name__ == "__main__":
    cupy.cuda.set_allocator(None)  # a pool would hide an overrun into its own spare memory
    ragged = escha.random_code(3, (13, 11))
    a = np.ones((7, 208), np.float16)
    errors = []
    for case in [
        *escha.read_vectors(),
        escha.Case(ragged, a, a.astype("f8") @ escha.decode(ragged)),
    ]:
        operands = cupy.asarray(case.a), cupy.asarray(case.code)
        escha.run_decode(operands[1])
        for splits in (1, 4):
            for in_flight in range(1, 9):
                product = escha.gemm(*operands, splits=splits, in_flight=in_flight)
                errors.append(relative_error(product.get(), case.c))
    tensors = load_file(LINEAR)
    for prefix in ("k2", "k3"):
        layer = escha.load_linear(LINEAR, prefix, bias=True)
        for rows in (np.arange(count) % 8 for count in (1, 8, 13, 64)):
            y = layer(cupy.asarray(tensors[f"{prefix}.x"][rows]))
            errors.append(relative_error(y.get(), tensors[f"{prefix}.y_bias"][rows]))
    for bits in (3, 4):
        layer = Linear(
            escha.random_code(bits, (16, 8)), np.ones(256), np.ones(128), 256, 128, "mul1"
        )
        x = np.random.default_rng(1).normal(size=(1, 256)).astype(np.float16)
        errors.append(relative_error(layer(cupy.asarray(x)).get(), layer.reference(x)))
    print(f"{len(errors)} results, largest relative error {np.max(errors):.1e}")
    assert np.max(errors) < 5e-3
