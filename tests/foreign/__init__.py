import pytest

from labkit.foreign.build import tools

needs_compiler = pytest.mark.skipif(not tools.has_host_compiler(), reason=tools.NO_COMPILER)
