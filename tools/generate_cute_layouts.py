"""Write tests/data/cute/layouts.json. It needs nvcc and NVIDIA's `nvidia-cutlass` package."""

import json
import subprocess
import tempfile
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

SOURCE = Path(__file__).with_name("cute_layouts.cu")
TABLES = Path(__file__).parents[1] / "tests/data/cute/layouts.json"


def generate():
    package = distribution("nvidia-cutlass")
    headers = package.locate_file("cutlass_library/source/include")
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "layouts")
        options = ["-std=c++17", "--expt-relaxed-constexpr", "-w", "-I", headers]
        subprocess.run(["nvcc", *options, SOURCE, "-o", program], check=True)
        lines = subprocess.check_output([program], text=True).splitlines()
    layouts = {
        name: np.array(addresses.split(), int).reshape(int(rows), -1).tolist()
        for name, rows, addresses in (line.split(";") for line in lines)
    }
    source = f"nvidia-cutlass {package.version}, by python -m tools.generate_cute_layouts"
    tables = {"format_version": 1, "source": source, "layouts": layouts}
    TABLES.write_text(json.dumps(tables, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    generate()
