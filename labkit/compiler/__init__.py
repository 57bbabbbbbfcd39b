"""CUDA C++ to PTX and machine code, with NVIDIA's compiler libraries and no driver."""
