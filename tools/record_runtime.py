"""What the real CUDA runtime does, as the expected values for its stand-in. It needs an H100.

python -m tools.record_runtime FOLDER writes h100.json, for tests/data/runtime, and card.json, for
labkit/foreign/runtime. It uses nvcc alone, and nothing of labkit.
"""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cuda.bindings import runtime

PROGRAMS = Path(__file__).parents[1] / "tests" / "foreign" / "programs"
FAULTS = ("null", "misaligned", "shared", "trap", "assert")  # sticky.cu's arguments


def build(source, folder):
    program = Path(folder, source.stem)
    subprocess.run(["nvcc", "-arch=sm_90a", source, "-lcuda", "-o", program], check=True)
    return program


def outputs(program):
    cases = [[each] for each in FAULTS] if program.name == "sticky" else [[]]
    return {
        " ".join([f"{program.name}.cu", *args]): subprocess.run(
            [program, *args], capture_output=True, text=True, timeout=60
        ).stdout.splitlines()
        for args in cases
    }


def card():
    attributes = {}
    for each in runtime.cudaDeviceAttr:
        error, value = runtime.cudaDeviceGetAttribute(each, 0)
        if not error and "Pci" not in each.name:
            attributes[each.name.removeprefix("cudaDevAttr")] = value
    found = runtime.cudaGetDeviceProperties(0)[1]
    values = {name: getattr(found, name) for name in dir(found) if not name.startswith("_")}
    properties = {
        name: value
        for name, value in values.items()
        if isinstance(value, int | list) and "pci" not in name.lower() and name != "reserved"
    }
    limits = {each.name: runtime.cudaDeviceGetLimit(each) for each in runtime.cudaLimit}
    return {
        "version": 1,
        "card": found.name.decode(),
        "attributes": attributes,
        "properties": properties,
        "limits": {name: value for name, (error, value) in limits.items() if not error},
    }


if __name__ == "__main__":
    folder, about = Path(sys.argv[1]), card()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        programs = list(pool.map(lambda each: build(each, scratch), sorted(PROGRAMS.glob("*.cu"))))
        # One at a time, since waits.cu needs the GPU to itself.
        stdout = {name: lines for each in programs for name, lines in outputs(each).items()}
    recording = {"version": 1, "card": about["card"], "stdout": stdout}
    (folder / "h100.json").write_text(json.dumps(recording, indent=1) + "\n")
    (folder / "card.json").write_text(json.dumps(about, indent=1) + "\n")
