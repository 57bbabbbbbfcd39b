"""What the real cuBLAS, cuBLASLt and cuRAND do, as the expected values for labkit's references.

python -m tools.record_libraries FOLDER writes libraries.json, for tests/data/runtime. It needs a
GPU, and uses nvcc alone and nothing of labkit.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "tests" / "foreign" / "libraries" / "meanings.cu"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        program, libraries = f"{scratch}/program", "-lcublas,cublasLt,curand"
        subprocess.run(["nvcc", "-arch=native", SOURCE, libraries, "-o", program], check=True)
        printed = subprocess.check_output([program], text=True, timeout=60)
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    card = subprocess.check_output(query, text=True).splitlines()[0]
    # cuBLAS prints a line of its own about a bad argument.
    lines = [each for each in printed.splitlines() if not each.startswith(" ** On entry")]
    recording = {"version": 1, "card": card, "stdout": lines}
    Path(sys.argv[1], "libraries.json").write_text(json.dumps(recording, indent=1) + "\n")
