"""cuBLAS, cuBLASLt and cuRAND, computed by NumPy. Importing a file adds its calls to the table."""

from labkit.foreign.runtime.references import (  # noqa: F401
    blas_handles,
    blas_lt,
    blas_matrices,
    blas_vectors,
    random_numbers,
)
