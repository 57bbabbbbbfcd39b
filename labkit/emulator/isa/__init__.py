"""The instruction set, one file a family. Names and operand letters are the PTX ISA's."""

from labkit.emulator.isa import (  # noqa: F401
    async_copy,
    atomic,
    barrier,
    bits,
    bulk_copy,
    compare,
    control,
    convert,
    floating,
    integer,
    load_store,
    matrix,
    mbarrier,
    move,
    register_pool,
    tcgen05_mma,
    tcgen05_tmem,
    warp,
    wgmma,
    wmma,
)
