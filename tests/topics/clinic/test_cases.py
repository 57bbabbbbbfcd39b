import json

import pytest

import labkit
from labkit.topics.clinic import CASES, patient
from labkit.views import draw_banks, explain

# The finding's kind and severity, and words from each line that it must name.
EXPECTED = {
    "missing_barrier": ("race", "error", ["row[threadIdx.x] =", "row[255"]),
    "reused_tile": ("race", "error", ["row[threadIdx.x] =", "sum +="]),
    "warp_lockstep": ("race", "error", ["partial[t + half]"]),
    "dirty_histogram": ("uninitialized", "error", ["counts[", "&out["]),
    "missing_guard": ("out-of-bounds", "error", ["in[i]"]),
    "unset_best": ("uninitialized", "error", ["= found"]),
    "overflowed_index": ("out-of-bounds", "error", ["rows[start", "row * 256"]),
    "shared_neighbour": ("out-of-bounds", "error", ["padded[t + 1] ="]),
    "lost_update": ("race", "error", ["*out +="]),
    "unfenced_flag": ("race", "error", ["squares[blockIdx.x] =", "+= squares[block]"]),
    "early_copy": ("race", "error", ["async::copy", "out[t] +="]),
    "wrong_byte_count": ("deadlock", "error", ["arrived.wait"]),
    "misaligned_slot": ("misaligned", "error", ["tma::load"]),
    "shifted_swizzle": ("misaligned", "warning", ["tma::load"]),
    "missing_proxy_fence": ("race", "error", ["tma::store", "tile[threadIdx.x] ="]),
    "stale_accumulator": ("uninitialized", "error", ["umma::multiply", "out[threadIdx.x]"]),
    "unfinished_mma": ("race", "error", ["umma::multiply", "load_result"]),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_the_mistake_is_found_under_every_schedule_and_the_repair_is_clean(name):
    kind, severity, lines = EXPECTED[name]
    repaired = CASES[name].repaired
    for seed in range(4):
        examination = CASES[name].examine(seed=seed)
        finding = examination.run.findings[0]
        assert (finding.kind, finding.severity, examination.right) == (kind, severity, False)
        assert all(any(line in site.source for site in finding.sites) for line in lines), finding
        assert finding.fix and repaired.examine(seed=seed).healthy


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name in CASES if CASES[name].arch == "sm_90a"])
def test_the_repair_is_right_on_the_gpu(name):
    assert CASES[name].repaired.examine(backend="gpu").right


SANITIZED = json.loads(patient.RECORDING.read_text())["cases"]
KINDS_OF_TOOL = {
    "racecheck": {"race"},
    "memcheck": {"out-of-bounds", "misaligned"},
    "initcheck": {"uninitialized"},
    "synccheck": {"divergence", "deadlock"},
}


@pytest.mark.parametrize("name", [name for name, seen in SANITIZED.items() if seen["tool"]])
def test_the_emulator_finds_all_that_compute_sanitizer_found_on_the_gpu(name):
    for version, case in (("faulty", CASES[name]), ("repaired", CASES[name].repaired)):
        kinds = set(case.examine().kinds)
        agreeing = {tool for tool, its_kinds in KINDS_OF_TOOL.items() if its_kinds & kinds}
        assert agreeing >= set(SANITIZED[name][version]["reported_by"]), version


def test_the_recording_is_quoted_before_and_after_the_fix():
    case = CASES["missing_barrier"]
    assert (
        "wrong in 100 of 100 launches. compute-sanitizer's racecheck reports" in case.symptom().data
    )
    assert (
        "wrong in 0 of 100 launches. compute-sanitizer's racecheck is silent"
        in case.recovery().data
    )


def test_the_colliding_threads_are_drawn():
    slow = CASES["column_conflicts"]
    before, after = (each.examine(trace=[0]).run for each in (slow, slow.repaired))
    assert (before.counters[7].bank_conflicts, after.counters[7].bank_conflicts) == (32 * 31, 0)
    assert draw_banks(before, 7).title.startswith("Line 7: 31 bank conflicts")
    assert "for threads [31]" in draw_banks(before, 7).body


def test_a_finding_shows_its_lines_threads_and_fix_as_text():
    kernel = labkit.compile("__global__ void k(int* x) {\n  // <script>\n  x[threadIdx.x] = 1;\n}")[
        "k"
    ]
    with pytest.raises(labkit.KernelError) as caught:
        kernel(1, 1, (None,), check=True)
    page = explain(caught.value)._repr_html_()
    assert "&lt;script&gt;" in page and "<script>" not in page and "Likely fix" in page
    assert "<mark>▶   3    x[threadIdx.x] = 1;</mark>" in page and "thread (0, 0, 0)" in page
    assert "likely fix" in caught.value._render_traceback_()[0]
