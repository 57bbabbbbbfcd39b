"""Python runs this as it starts, in each process of an emulated program. See ../children.py."""

import importlib.util
import os
import sys
import traceback
from importlib.machinery import PathFinder

sys.path.remove(os.path.dirname(__file__))

# This file hides any other of its name, such as Debian's.
if (hidden := PathFinder.find_spec("sitecustomize")) and hidden.loader:
    hidden.loader.exec_module(importlib.util.module_from_spec(hidden))

# The program may also start the Python of another environment, which has no labkit.
if os.environ.get("LABKIT_EMULATION") and importlib.util.find_spec("labkit"):
    try:
        from labkit.foreign.python.starting import start_as_child

        if card := os.environ.get("LABKIT_PROFILE"):
            from labkit.profiling.programs import profile_this_process

            profile_this_process(card)
        start_as_child()
    except Exception:  # Python would go on, and run the program unchecked
        traceback.print_exc()
        os._exit(1)
