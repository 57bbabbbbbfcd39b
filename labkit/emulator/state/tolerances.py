"""The one table of habits that break a rule of the PTX ISA, and are not errors all the same.

A check finds what the ISA forbids. It then recognises these habits, and the table says whether each
gets a warning or no finding. `python -m tools.tolerance_table` writes it to docs/tolerances.md.
"""

from enum import Enum

from labkit.job import Job

_WARNING, _SILENT = True, False


class Tolerance(Enum):
    def __init__(self, warns: bool, habit: str, evidence: str) -> None:
        self.warns, self.habit, self.evidence = warns, habit, evidence

    EQUAL_STORES = (
        _SILENT,
        "Several threads store the same value at one address, and a thread reads it after waiting "
        "for only one of them. A thread that stores a different value there must still wait for "
        "all of them.",
        "The value that is read is the same in whatever order the stores happen. Triton emits such "
        "stores for a tensor that has fewer elements than the block has threads.",
    )
    COMPILERS_MEMORY = (
        _SILENT,
        "A Triton kernel has a race in shared memory or TMEM. Or it breaks a rule for warpgroups, "
        "for pairs of blocks, for barriers or for the tensor maps that it builds. This does not "
        "apply to kernels in Gluon, Triton's lower-level language, or to Triton's PTX when you "
        "give it to `labkit.load_ptx`. Those are checked in full.",
        "A kernel's Triton source has no way to refer to those things. The compiler lays out that "
        "memory and places the barriers, so you could not act on a finding by changing your "
        "kernel.",
    )
    COMPILERS_REGISTERS = (
        _SILENT,
        "A Triton or Gluon kernel uses a register before it has a value.",
        "Those languages have no variable without a value. Their compiler leaves such registers "
        "in the idle threads of each reduction, and does not use what those threads compute.",
    )
    COPIES_OF_A_VALUE = (
        _SILENT,
        "Triton or Gluon has given the same element to several threads. They all load it, and one "
        "of them stores its new value with no barrier in between. A thread of another warp may "
        "then load the new value. It is still an error if that thread stores a result that depends "
        "on what it loaded.",
        "The source only loads the element and then stores it, which is no race. The Liger-Kernel "
        "library's kernels for normalisation and for loss functions update short rows in place in "
        "this way.",
    )
    DESCRIPTOR_STORE = (
        _SILENT,
        "A block of a Triton kernel stores a tile through a tensor descriptor, and later loads or "
        "stores the same tile through a descriptor. Nothing waits for the first store to reach "
        "global memory.",
        "The compiler chooses the waits, and it waits only until the store has read the tile from "
        "shared memory. Triton's own test `test_make_tensor_descriptor_loop_carried` relies on "
        "that being enough.",
    )
    UNUSED_LOAD = (
        _SILENT,
        "A load from global memory races with a store of the same block, but the thread that "
        "loaded never stores anything that depends on the value.",
        "The value cannot reach a result. Triton's PTX has such loads for small tensors.",
    )
    ROUNDED_SUMS = (
        _SILENT,
        "Every thread of a warp stores the warp's sum at the same address in shared memory. The "
        "sums differ in their last bits, because each thread adds its own product with a fused "
        "multiply-add, which does not round that product first.",
        "Each of those sums is a correct result. Triton compiles a sum of products in this way.",
    )
    COUNTER_RESET = (
        _SILENT,
        "Threads increment a counter with atomics, and the thread that finds that it was the last "
        "resets the counter with an ordinary store.",
        "The atomics on one address happen one after another, so all the others have finished by "
        "then. NVIDIA's threadFenceReduction sample does this.",
    )
    LOAD_WITHOUT_OTHER = (
        _WARNING,
        "A Triton load has a mask and no `other`, and a result depends on the elements whose mask "
        "is false. A load through a pointer to a whole tile, from `tl.make_block_ptr`, is not "
        "checked for this when it uses `boundary_check`.",
        "Triton calls those elements undefined, but for NVIDIA's GPUs its compiler fills them with "
        "zeros, and so does the emulator. That suits a sum, and many libraries count on it. It "
        "gives a wrong maximum of negative numbers.",
    )
    LAST_BULK_STORES = (
        _SILENT,
        "A kernel waits for its earlier bulk stores, but exits without waiting for the last ones.",
        "CUTLASS's kernels end in this way. In a test on an H100, none of 748,980 such blocks "
        "stored a wrong byte. That was with tiles of 4 to 224 KiB, and although the next block "
        "immediately overwrote the shared memory that the stores read from.",
    )
    SETMAXNREG_FOR_EACH_ROLE = (
        _SILENT,
        "The warps of a warpgroup ask for the same number of registers, but each runs a different "
        "`setmaxnreg` in the code. A warp may also ask for the same number again with no barrier "
        "in between.",
        "The Blackwell kernels of CUTLASS and DeepGEMM have a branch for each warp's job, with a "
        "`setmaxnreg` in each branch. Triton's warps ask again for the number of registers that "
        "they already have.",
    )
    COMPILERS_MOVE_INTO_A = (
        _SILENT,
        "A `mov` that the compiler added writes a register of the matrix A while a wgmma is using "
        "it.",
        "NVIDIA's compiler NVRTC 13.0 does this to correct C++ in two ways. It sets a register to "
        "the same constant in each iteration of a loop, which changes nothing. It also copies the "
        "next tile into A's registers early, and the assembler, ptxas, then adds the necessary "
        "wait.",
    )
    PAIR_ALLOCATES_AT_ONCE = (
        _SILENT,
        "A block runs `tcgen05.alloc` for its pair without first waiting for the other block to "
        "start. The two blocks do synchronise before they free that TMEM.",
        "CuTe's tutorials that use a pair of blocks do this. A report in CUTLASS's issue tracker "
        "found no failure on a B300 if there was a cluster barrier anywhere before the `dealloc`. "
        "With no such barrier, all 96 of that report's runs failed.",
    )
    RESERVED_DESCRIPTOR_BITS = (
        _SILENT,
        "Bits 46 to 48 or 53 to 60 of a tcgen05 matrix descriptor do not have the fixed values "
        "that the ISA gives.",
        "A GB300 is reported to ignore bits 46 to 48. The ISA prints the value of bits 53 to 60 as "
        "`0xb00000000`, which does not fit in them, and published kernels put `0xb0` there.",
    )
    COMMIT_TO_A_SHARED_ADDRESS = (
        _SILENT,
        "A `tcgen05.commit` names no state space, so it should be given a generic address. It is "
        "given the mbarrier's address in shared memory instead.",
        "Triton 3.6 compiles its matrix products for Blackwell in this way.",
    )
    COUNTED_TWICE_ON_PURPOSE = (
        _SILENT,
        "A warp runs `bar.arrive`, and then `bar.sync` at the same barrier. The barrier's thread "
        "count includes that warp twice, and no other warp could arrive in place of the "
        "`bar.sync`.",
        "FlashAttention-4's forward kernel for Hopper does this at the barrier that lets its first "
        "warpgroup start, and at the one for its output tile.",
    )
    CP_ASYNC_TO_TENSOR_CORES = (
        _SILENT,
        "A wgmma or a tcgen05 instruction reads what a `cp.async` wrote, with no proxy fence "
        "after the wait.",
        "CUTLASS's `cp.async` main loops for Hopper and Blackwell have no such fence.",
    )
    FENCE_AHEAD_OF_AN_INIT = (
        _SILENT,
        "A thread runs `fence.mbarrier_init` before its last `mbarrier.init`, although the fence "
        "should follow every `init`. Only a `.relaxed` cluster barrier follows.",
        "CUTLASS's matrix products for pairs use that order for the mbarrier on which they wait "
        "before `tcgen05.dealloc`.",
    )
    RELAXED_WAIT_FOR_A_CANCEL = (
        _SILENT,
        "A cluster uses `clusterlaunchcontrol.try_cancel` to ask for the work of a cluster that "
        "has not started. A thread reads the answer from shared memory after only a `.relaxed` "
        "wait.",
        "`for_each_canceled_block` in NVIDIA's library libcu++ does this.",
    )
    UNFENCED_FLAG = (
        _WARNING,
        "A thread stores data and then sets a flag, with the proper fence or release. Another "
        "thread reads the flag and then the data, but has no acquire or fence in between. A "
        "`.relaxed` wait on an mbarrier counts as such a read.",
        "NVIDIA's threadFenceReduction sample has no fence in the block that reads.",
    )
    CONVERGED_WARP = (
        _WARNING,
        "A thread's access conflicts with an earlier one, and only a shuffle or a vote orders the "
        "two. Another thread of the same warp either made the earlier access, or had waited for it "
        "to finish.",
        "A shuffle or a vote makes the warp's threads wait for each other, as `__syncwarp()` does. "
        "But the ISA does not promise that it orders their memory accesses.",
    )
    PEEK = (
        _WARNING,
        "An ordinary load races with `atom.cas`, `atom.exch`, `atom.min`, `atom.max`, `atom.and` "
        "or `atom.or`.",
        "Code often reads a value first, to skip the slower atomic if it is not needed. The atomic "
        "still decides the result. CUTLASS's example 77 does so before an `atomicCAS`.",
    )
    RELAXED_HAND_BACK = (
        _WARNING,
        "A thread reads a buffer, and then uses only a `.relaxed` arrival to tell another thread "
        "that it may overwrite the buffer.",
        "The reader has stored nothing that the other thread needs to see, and a load has finished "
        "once its value has been used.",
    )
    RELAXED_TMEM_ADDRESS = (
        _WARNING,
        "Another warp reads the address that `tcgen05.alloc` stored, after only a `.relaxed` "
        "arrival.",
        "DeepGEMM's kernels for pairs have only a relaxed cluster barrier there.",
    )
    ARRIVAL_BEFORE_ITS_OWN_WAIT = (
        _WARNING,
        "A warp runs `bar.arrive`, and then `bar.sync` at the same barrier before it can know that "
        "the barrier has opened. Its second arrival could be counted in place of another warp's.",
        "It goes wrong only if that `bar.sync` comes before the other warp arrives.",
    )
    UNFENCED_INIT = (
        _WARNING,
        "A block uses another block's mbarrier. Only a `.relaxed` cluster barrier comes after the "
        "`init`, and the thread that ran the `init` has run no fence, such as "
        "`fence.mbarrier_init`.",
        "The barrier does make the use come after the `init` was executed. It goes wrong only if "
        "the `init`'s store has not yet reached memory.",
    )
    NO_INVAL = (
        _WARNING,
        "An mbarrier is initialised again, or its memory is put to another use, with no "
        "`mbarrier.inval` first.",
        "It is harmless if nothing can use the old mbarrier any more. If something still can, the "
        "finding is an error.",
    )
    LOAD_OF_AN_MBARRIER = (
        _WARNING,
        "An ordinary load reads an mbarrier.",
        "A load cannot change the mbarrier. But the emulator does not model its bits, so the value "
        "is not what a GPU would give.",
    )
    PHASES_WITH_NO_WAIT = (
        _WARNING,
        "Two phases of an mbarrier can end between one wait and the next.",
        "It goes wrong only if a wait comes late enough to miss the phase that it is meant for.",
    )
    EXIT_UNDER_A_LOAD = (
        _WARNING,
        "A block exits before anyone has waited for a `cp.async` or a bulk load.",
        "CuTe's tutorial `sgemm_sm80` exits with its last copies under way.",
    )
    CP_ASYNC_TO_BULK_COPY = (
        _WARNING,
        "A bulk copy reads what a `cp.async` wrote, with no proxy fence after the wait.",
        "CUTLASS lets the tensor cores read such data with no fence, and they reach memory by the "
        "same path as a bulk copy does.",
    )
    GLOBAL_STORE_TO_BULK_COPY = (
        _WARNING,
        "A bulk copy reads or writes global memory after an ordinary store of the same launch, "
        "with no proxy fence between.",
        "The library DeepEP waits for a flag, and then loads the data with the TMA with no such "
        "fence. Its maintainers say that their own experiments show this to be safe.",
    )
    MAP_FROM_AN_EARLIER_LAUNCH = (
        _WARNING,
        "A block uses a tensor map that an earlier launch built, and has not run the acquire fence "
        "for tensor maps.",
        "It goes wrong only if the TMA's cache still holds an older map from the same address.",
    )
    NONCOHERENT_LOAD = (
        _WARNING,
        "A load through the read-only cache (`ld.global.nc`, as in `__ldg`) reads what the same "
        "launch stored.",
        "It gets an old value only if that cache had already read the address before the store.",
    )
    TMEM_LOAD_UNDER_WAY = (
        _WARNING,
        "After a `tcgen05.ld`, that TMEM is freed, or the same warp overwrites it, with no "
        "`tcgen05.wait::ld` in between.",
        "CuTe's Blackwell examples leave that wait out, and are reported to run correctly.",
    )
    TMEM_STORE_UNDER_WAY = (
        _WARNING,
        "A `tcgen05.st` is not followed by `tcgen05.wait::st`, in one of two patterns. In the "
        "first, the warp signals another warp, which then loads or frees that TMEM. In the second, "
        "the warp waits on an mbarrier, and then loads that TMEM itself.",
        "CUTLASS's attention for Blackwell has the first pattern, and its stream-K matrix product, "
        "which splits a sum among blocks, has the second.",
    )
    REFILL_AFTER_LOADS = (
        _WARNING,
        "The TMA refills a tile that ordinary loads have read, with no proxy fence or "
        "`__syncthreads()` after those loads.",
        "It goes wrong only if a load is still under way when the copy lands. NVIDIA's "
        "globalToShmemAsyncCopy sample has only a `cuda::barrier` there.",
    )
    NO_WGMMA_FENCE = (
        _WARNING,
        "A `wgmma.fence` is missing.",
        "ptxas 13.0 adds the missing fence to the machine code, and says so in its log.",
    )
    NO_TCGEN05_FENCE = (
        _WARNING,
        "A `tcgen05.fence` is missing. This is reported only for C++ that has a `tcgen05.ld` in "
        "the source file itself, and not just in a header, or that has a "
        "`tcgen05.fence::after_thread_sync` anywhere. Other kernels get no finding.",
        "CUTLASS and Triton have none of these fences at all.",
    )
    UNEQUAL_REGISTER_COUNTS = (
        _WARNING,
        "The warps of a warpgroup ask `setmaxnreg` for different numbers of registers.",
        "In CUTLASS's attention for Blackwell, one idle warp asks for 24 registers, and the other "
        "three warps of its warpgroup ask for 32.",
    )
    WGMMA_ON_TWO_PATHS = (
        _WARNING,
        "The warps of a warpgroup run the same wgmma fence, commit or wait, but on different "
        "source lines.",
        "Every warp still runs the same sequence of instructions. Compilers also duplicate and "
        "merge such statements themselves.",
    )
    PAIR_FREES_EARLY = (
        _WARNING,
        "One block of a pair runs `tcgen05.dealloc` while the other may still be loading or "
        "storing its own TMEM.",
        "CuTe's tutorials for pairs, and `matmul_v5` of the project learn-cuda, have only a "
        "`__syncthreads()` before the `dealloc`.",
    )
    COMMIT_THAT_NOBODY_WAITS_FOR = (
        _WARNING,
        "A multicast `tcgen05.commit` also reaches a block that never waits on that mbarrier.",
        "Since that block does not wait, the extra arrival cannot end a wait too soon. The block "
        "must still be running, which is checked separately.",
    )
    LANES_OF_ANOTHER_WARP = (
        _WARNING,
        "The address of a `tcgen05.ld` or `tcgen05.st` names TMEM lanes that belong to another "
        "warp. The instruction uses the warp's own lanes instead.",
        "The library DeepGEMM gives every warp an address in lane 0. On a GPU, that causes a trap "
        "only if the kernel was compiled for debugging.",
    )
    LANE_PAST_THE_LAST = (
        _WARNING,
        "A TMEM address names a lane of 128 or more, which is taken modulo 128.",
        "The matrix products of the project learn-cuda number the lanes of a pair's second block "
        "from 128, and their author reports right results on a B200.",
    )


def compiler_owns_on_chip_memory(job: Job) -> bool:
    """The row COMPILERS_MEMORY. It saves time not to check that memory in the first place."""
    return job.language == "triton"


def source_can_leave_unset(job: Job) -> bool:
    """The row COMPILERS_REGISTERS. To check each reduction would take three more runs."""
    return job.language not in ("triton", "gluon")
