"""Runs each case with its mistake and without, and prints what is not as the comments say.

The comment that ends a line names the cases whose finding must show that line.
"""

import sys
import warnings
from pathlib import Path

import labkit

emulation = labkit.emulate("sm_90a")
warnings.filterwarnings("ignore", ".*(Grid size|Host array)")  # numba's, about speed


def found(kind):
    def run(case):
        faulty, mended = errors_of(case, mended=False), errors_of(case, mended=True)
        shown = {(Path(site.file).name, site.line) for each in faulty for site in each.sites}
        missing = lines_marked(case.__name__) - shown
        is_right = [each.kind for each in faulty] == [kind] and not (missing or mended)
        print(case.__name__, "is right" if is_right else (missing, *map(str, [*faulty, *mended])))

    return run


def errors_of(case, mended):
    try:
        case(mended)
        emulation.wait_for_all()
    except labkit.KernelError as error:
        emulation.wait_for_all()
        return error.findings
    return []


def lines_marked(name):
    marked = {
        (file.name, number)
        for file in [Path(sys.argv[0]), *Path(__file__).parent.glob("*.cu")]
        for number, line in enumerate(file.read_text().splitlines(), 1)
        if name in line.replace("//", "#").partition("  # ")[2].split()
    }
    assert marked
    return marked
