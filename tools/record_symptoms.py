"""Records what the clinic's kernels do on a GPU: `python -m tools.record_symptoms`."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import compress, product
from pathlib import Path

from labkit.topics.clinic import CASES, patient

LAUNCHES = 100
# Each of compute-sanitizer's tools, and how it words a finding.
TOOLS = {
    "memcheck": "Invalid|[Mm]isaligned",
    "racecheck": "Race reported",
    "initcheck": "Uninitialized",
    "synccheck": "Barrier error|Divergent",
}


def version(name, which):
    return CASES[name] if which == "faulty" else CASES[name].repaired


def symptom(case):
    wrong = 0
    for seed in range(LAUNCHES):
        examination = case.examine(seed, backend="gpu", timeout=20)
        for finding in examination.run.findings:
            return f"the launch fails with `{finding.message.partition(':')[0]}`"
        wrong += not examination.right
    return f"wrong in {wrong} of {LAUNCHES} launches"


def reports(tool, name, which):
    command = ["compute-sanitizer", f"--tool={tool}", "--target-processes=all"]
    command += [sys.executable, "-m", __spec__.name, name, which]
    output = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert "launched" in output and "SUMMARY" in output, output
    return bool(re.search(f"^=+ .*({TOOLS[tool]})", output, re.MULTILINE))


def observed(name, pool):
    """Each version's verdicts. `tool` is the first to report the mistake, if any does."""
    seen = {}
    for which in ("faulty", "repaired"):
        verdicts = pool.map(partial(reports, name=name, which=which), TOOLS)
        tools = list(compress(TOOLS, verdicts))
        seen[which] = {"flagged": bool(tools), "reported_by": tools}
    return {"tool": next(iter(seen["faulty"]["reported_by"]), None)} | seen


def record(path):
    names = [name for name, case in CASES.items() if case.arch == "sm_90a"]
    with ThreadPoolExecutor(12) as pool, ThreadPoolExecutor(3) as patients:
        cases = dict(zip(names, patients.map(partial(observed, pool=pool), names), strict=True))
    for name, which in product(names, ("faulty", "repaired")):
        cases[name][which]["symptom"] = symptom(version(name, which))
    about = patient.FORMAT.heading() | {"command": f"python -m {__spec__.name}"}
    about |= {"tools": list(TOOLS), "cases": cases}
    Path(path).write_text(json.dumps(about, indent=1) + "\n")


def launch_once(name, which):
    """In this process, and with no pool, whose spare memory would hide an overrun."""
    import cupy

    from labkit.gpu import driver, worker

    cupy.cuda.set_allocator(None)
    worker.run = driver.run
    version(name, which).examine(backend="gpu")
    print("launched")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        launch_once(*sys.argv[1:])
    else:
        record(sys.argv[1] if len(sys.argv) > 1 else patient.RECORDING)
