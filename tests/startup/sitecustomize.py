"""`./lab test` puts this on the path, so that every Python of the tests runs it as it starts."""

import atexit
import gc

# Imports and parsed programs are many small objects that all live on. At the usual threshold of
# 700, to walk them again and again is a tenth of the tests' time.
gc.set_threshold(100_000)
atexit.register(gc.freeze)  # Python's exit would walk them all once more
