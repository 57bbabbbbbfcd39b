"""What each instruction does, one file a family.

Names and operand letters are those of NVIDIA's "Parallel Thread Execution ISA", and each file
cites its sections by title, since their numbers change from one version to the next.
"""
