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


def outputs(source):
    with tempfile.TemporaryDirectory() as scratch:
        program = f"{scratch}/program"
        subprocess.run(["nvcc", "-arch=sm_90a", source, "-lcuda", "-o", program], check=True)
        cases = [[each] for each in FAULTS] if source.stem == "sticky" else [[]]
        return {
            " ".join([source.name, *args]): subprocess.run(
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
    with ThreadPoolExecutor() as pool:
        found = pool.map(outputs, sorted(PROGRAMS.glob("*.cu")))
        stdout = {name: lines for each in found for name, lines in each.items()}
    recording = {"version": 1, "card": about["card"], "stdout": stdout}
    (folder / "h100.json").write_text(json.dumps(recording, indent=1) + "\n")
    (folder / "card.json").write_text(json.dumps(about, indent=1) + "\n")
