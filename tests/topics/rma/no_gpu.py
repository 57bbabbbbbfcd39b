"""Stand-ins for `gpu.ipc`. Each PE's process imports this file, so it imports nothing."""


def no_memory(rank, size):
    return 0, b"", 0


def no_mapping(handles, rank, own):
    return [0] * len(handles)


def no_clearing(address, size):
    pass
