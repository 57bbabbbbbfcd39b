"""Records what the clinic's kernels do on a GPU: `python -m tools.record_symptoms`."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from labkit.topics import measuring
from labkit.topics.clinic import CASES, patient

LAUNCHES = 100
# The tool that could see each mistake. None looks at global races, swizzles or hangs.
TOOLS = {
    **dict.fromkeys(("missing_barrier", "reused_tile", "warp_lockstep"), "racecheck"),
    **dict.fromkeys(("early_copy", "missing_proxy_fence"), "racecheck"),
    **dict.fromkeys(("missing_guard", "misaligned_slot"), "memcheck"),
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


def flagged(name, which):
    if name not in TOOLS:
        return None
    command = ["compute-sanitizer", f"--tool={TOOLS[name]}", "--target-processes=all"]
    command += [sys.executable, "-m", __spec__.name, name, which]
    output = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert "launched" in output and "SUMMARY" in output, output
    return bool(re.search("Race reported|Invalid|[Mm]isaligned", output))


def record(path):
    names = [name for name, case in CASES.items() if case.arch == "sm_90a"]
    runs = [(name, which) for name in names for which in ("faulty", "repaired")]
    cases = {name: {"tool": TOOLS.get(name)} for name in names}
    for name, which in runs:
        cases[name][which] = {"symptom": symptom(version(name, which))}
    with ThreadPoolExecutor(8) as pool:
        for (name, which), verdict in zip(
            runs, pool.map(flagged, *zip(*runs, strict=True)), strict=True
        ):
            cases[name][which]["flagged"] = verdict
    about = measuring.heading(patient.FORMAT_VERSION) | {"command": f"python -m {__spec__.name}"}
    Path(path).write_text(json.dumps(about | {"cases": cases}, indent=1) + "\n")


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
