"""All that nvcc and its tools read to compile one file. It is the key to the file's cache entry.

Only the preprocessor knows which headers a source gets. So its output stands for the source, its
headers, the search path and the macros, however they were given.
"""

import os
import re
import shlex
import shutil

from labkit.compiler import cache
from labkit.foreign.build import tools
from labkit.foreign.build.plan import Plan, Step
from labkit.foreign.build.preprocessing import portable, preprocessed


class InputReader:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.headers: dict[str, bool] = {}  # with whether each is the system's

    def read(self) -> cache.Inputs | None:
        """None if the preprocessor fails, or if the code has the assembler read other files."""
        plan, passes = self._plan, self._preprocessor_passes()
        host_commands = self._host_commands(passes[0])
        arguments = (word for step in plan.steps for word in step.words[1:])
        files = [*cache.files_named_by(arguments), *self._programs(passes[0], host_commands)]
        files = [each for each in files if not each.startswith(str(plan.scratch))]
        commands = [*(step.command for step in plan.steps), host_commands]
        # Where the working directory matters to the program, it is in the preprocessed text.
        commands = [portable(plan, each).replace(os.getcwd(), "") for each in commands]
        contents = [tools.version_of(tools.nvcc()), commands, [*map(cache.file_digest, files)]]
        result = preprocessed(plan, passes, contents)
        self.headers = result["headers"]
        if "digests" not in result:
            return None
        stamps = [cache.stamp(each) for each in (*files, *self.headers)]
        return cache.Inputs([*contents, result["digests"]], stamps)

    def _preprocessor_passes(self) -> list[Step]:
        """Plain C++ has none of its own, since the host compiler does it all in one step."""
        passes = [step for step in self._plan.steps if "-E" in step.words]
        return passes or [Step(f"{self._plan.steps[-1].command} -E")]

    def _host_commands(self, preprocessing: Step) -> str:
        """The host compiler's version, and what it makes of `@file`, `-march=native` and such."""
        words = [word for word in preprocessing.words if word != "-E"]
        return self._plan.run([shlex.join([*words, "-c", "-pipe", "-###"])], "planning")[1]

    def _programs(self, preprocessing: Step, host_commands: str) -> list[str]:
        """The host compiler, and the programs that it starts."""
        names = [preprocessing.words[0], *re.findall(r'^ "?([^\s"]+)', host_commands, re.MULTILINE)]
        found = (shutil.which(name, path=self._plan.variables.get("PATH")) for name in names)
        return [each for each in found if each]
