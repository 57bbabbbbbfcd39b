import pytest

from labkit.foreign.build import tools
from labkit.foreign.frontends.prepared import EXTRAS

needs_compiler = pytest.mark.skipif(not tools.has_host_compiler(), reason=tools.NO_COMPILER)
needs_extras = pytest.mark.skipif(
    any(each.objection() for each in EXTRAS.values()), reason="needs Triton and CuTe DSL"
)
