"""What a GPU gave for each case. To record again: `python -m tools.record_conformance`.

If results from another card were added later, `from_other_cards` in the file's `about` lists them.
"""

import json
import sys
from pathlib import Path

import numpy as np

from labkit import gpu
from labkit.conformance.cases import CASES

FORMAT_VERSION = 1
RECORDING = Path(__file__).parents[1] / "tests/conformance/h100.npz"


def record(path):
    arrays, digests = {}, {}
    for case, execute in CASES.items():
        outcome = execute(backend="gpu")
        digests[case] = outcome.input_digest
        arrays |= {f"{case}/{name}": bits for name, bits in outcome.results.items()}
    about = {
        "format_version": FORMAT_VERSION,
        "card": outcome.run.device.name,
        "driver": gpu.driver_version(),
        "command": "python -m tools.record_conformance",
        "input_digests": digests,
    }
    np.savez_compressed(path, about=json.dumps(about), **arrays)


def recorded(case):
    """The case's results, and the digest of the input that they came from."""
    with np.load(RECORDING) as file:
        about = json.loads(str(file["about"]))
        assert about["format_version"] == FORMAT_VERSION
        names = [name for name in file.files if name.startswith(f"{case}/")]
        return {name.partition("/")[2]: file[name] for name in names}, about["input_digests"][case]


if __name__ == "__main__":
    record(sys.argv[1] if len(sys.argv) > 1 else RECORDING)
