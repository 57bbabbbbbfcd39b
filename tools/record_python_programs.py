"""What the tests' Python programs print on a Hopper GPU, as the expected values.

python -m tools.record_python_programs FOLDER [PREFIX...] writes h100.json, for
tests/foreign/python/programs. With prefixes, such as torch_, it runs only the programs whose names
begin so, and keeps the rest of the recording. It uses nothing of labkit.
"""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distributions
from pathlib import Path

PROGRAMS = Path(__file__).parents[1] / "tests" / "foreign" / "python" / "programs"
LIBRARIES = ("torch", "triton", "numba", "cupy", "cuda-bindings", "nvidia-cutlass-dsl")


def output(program):
    done = subprocess.run([sys.executable, program], stdout=subprocess.PIPE, text=True, timeout=300)
    print(f"{program.name} ended with status {done.returncode}")
    return done.stdout


def about():
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    installed = {
        each.name: each.version for each in distributions() if each.name.startswith(LIBRARIES)
    }
    return {"card": subprocess.check_output(query, text=True).strip(), "libraries": installed}


if __name__ == "__main__":
    folder, prefixes = Path(sys.argv[1]), tuple(sys.argv[2:]) or ""
    chosen = [each for each in sorted(PROGRAMS.glob("*.py")) if each.name.startswith(prefixes)]
    earlier = PROGRAMS / "h100.json"
    programs = json.loads(earlier.read_text())["programs"] if earlier.exists() else {}
    with ThreadPoolExecutor() as pool:
        programs |= zip([each.name for each in chosen], pool.map(output, chosen), strict=True)
    recording = {"version": 1, "about": about(), "programs": dict(sorted(programs.items()))}
    (folder / "h100.json").write_text(json.dumps(recording, indent=1) + "\n")
