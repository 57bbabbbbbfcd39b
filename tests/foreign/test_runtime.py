"""The stand-in prints what the real runtime printed on an H100, for the same programs."""

import json
import re
from pathlib import Path

import pytest

import labkit
from labkit import gpu
from labkit.support.paths import ROOT
from tests.foreign import needs_compiler, run_case

pytestmark = needs_compiler
PROGRAMS = Path(__file__).with_name("programs")
RECORDING = json.loads((ROOT / "tests/data/runtime/h100.json").read_text())
RECORDED = RECORDING["stdout"]
WAITS = RECORDED.pop("waits.cu")
# The GPU waited in these probes, but CUDA does not promise that, so a program must not rely on it.
NOT_PROMISED = ("cudaMemcpyAsync(large, pageable, LARGE", "cuModuleLoadData", "cuModuleUnload")


@pytest.mark.slow
@pytest.mark.parametrize("command", RECORDED)
def test_it_prints_what_an_h100_printed(command, backend):
    if backend == "gpu" and gpu.device().name != RECORDING["card"]:
        pytest.skip("the programs print the properties of the card")
    file, *args = command.split()
    program = run_case(PROGRAMS / file, *args, backend=backend, timeout=120)
    assert program.stdout.splitlines() == RECORDED[command]
    assert program.returncode == 0 and program.checked == (backend == "emulator")


@pytest.mark.slow
def test_there_is_a_race_just_where_a_gpu_did_not_wait():
    program = run_case(PROGRAMS / "waits.cu", "no delay", timeout=600)
    races = {
        (site.line, re.search(r"on_(\w+)", each.message)[1], "host code" in each.message)
        for each in program.errors
        for site in each.sites
    }
    columns = ("own", True), ("blocking", True), ("apart", True), ("apart", False)
    found, expected = [], []
    for line, recorded in zip(program.stdout.splitlines(), WAITS, strict=True):
        number, call, error = re.fullmatch(r"(\d+) (.*):.* (\d+)", line).groups()
        waits = (int((int(number), *column) not in races) for column in columns)
        found.append(f"{call}: {' '.join(map(str, waits))} {error}")
        on_gpu = recorded.partition(" ")[2]
        expected.append(f"{call}: 0 0 0 0 0" if call.startswith(NOT_PROMISED) else on_gpu)
    assert found == expected


@pytest.mark.slow
def test_thrust_and_cub_raise_no_alarm():
    program = run_case(PROGRAMS / "libraries.cu", check=True)
    assert len(program.runs) > 5 and not program.findings


CARD = r"""#include <cstdio>
int main() {
    cudaDeviceProp card;
    cudaGetDeviceProperties(&card, 0);
    printf("%s|%d.%d|%d|%zu", card.name, card.major, card.minor, card.multiProcessorCount, card.sharedMemPerBlockOptin);
}"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "name", "figures"),
    [  # from NVIDIA's data sheets and the programming guide's table of limits
        ("sm_90a", "H100", ["9.0", "132", str(227 * 1024)]),
        ("sm_100a", "B200", ["10.0", "148", str(227 * 1024)]),
        ("sm_120a", "RTX 5090", ["12.0", "170", str(99 * 1024)]),
    ],
)
def test_the_target_chooses_the_card(arch, name, figures):
    said, *others = labkit.run_program(CARD, arch=arch, check=True).stdout.split("|")
    assert name in said and others == figures


@pytest.mark.slow
def test_it_says_once_that_event_times_are_not_a_gpus():
    source = """int main() {
        cudaEvent_t start, end;
        float time;
        cudaEventCreate(&start), cudaEventCreate(&end), cudaEventRecord(start), cudaEventRecord(end);
        cudaEventSynchronize(end);
        return cudaEventElapsedTime(&time, start, end) + cudaEventElapsedTime(&time, start, end);
    }"""
    program = labkit.run_program(source, check=True)
    (note,) = program.notes
    assert program.returncode == 0 and "not a GPU's" in note
