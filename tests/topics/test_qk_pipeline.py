import re

import ml_dtypes
import numpy as np
import pytest

import labkit
from labkit.topics import qk
from labkit.topics.qk import ring, steps
from labkit.topics.qk.batched import PIPELINE
from labkit.views import draw_mbarriers
from tests.sweeps import sweep

PATHS = [("sm_100a", "emulator"), ("sm_90a", "emulator")]
PATHS += [pytest.param("sm_90a", "gpu", marks=pytest.mark.gpu)]
EACH_PATH = pytest.mark.parametrize(("arch", "where"), PATHS)


def operands(batch, queries, keys, head):
    rng = np.random.default_rng(keys)
    return rng.normal(size=(*batch, queries, head)), rng.normal(size=(*batch, keys, head))


def check(shape, **options):
    result = qk.batched_scores(*operands(*shape), **options)
    verdict = qk.element_gate(result)
    assert verdict.passed and not result.run.findings, (verdict, result)
    return result


RAGGED = [
    (((), 2, 1, 64), 0),
    (((2,), 130, 68, 128), 1),
    (((1, 2), 17, 67, 128), 2),
    (((), 5, 8 * 64 + 4, 64), 3),
    (((), 3, 7 * 64 + 1, 64), 4),
    (((), 3, 7 * 64, 64), 0),
]


@EACH_PATH
@pytest.mark.parametrize(("shape", "seed"), sweep(RAGGED, quick=RAGGED[1::3]))
def test_every_element_with_ragged_edges_and_a_ring_that_wraps(arch, where, shape, seed):
    check(shape, arch=arch, backend=where, seed=seed, tiles_per_block=7)


@EACH_PATH
def test_every_step_gives_the_same_bits(arch, where):
    results = [
        check(
            ((), 9, 260, 64), scale=-3, arch=arch, backend=where, step=n, seed=n, tiles_per_block=4
        )
        for n in range(6)
    ]
    assert all(np.array_equal(each.values, results[0].values) for each in results)


@pytest.mark.parametrize(
    ("batch", "keys", "head"),
    sweep([((), 1, 64), ((3,), 301, 64), ((2,), 515, 128)], quick=[((3,), 301, 64)]),
)
def test_one_query_has_a_kernel_of_its_own(batch, keys, head, backend):
    assert check((batch, 1, keys, head), backend=backend).run.kernel.startswith("one_query")


@pytest.mark.parametrize(
    ("q", "k", "options", "message"),
    [
        ((4, 96), (4, 96), {}, "head size must be 64 or 128, not 96"),
        ((2, 4, 64), (3, 4, 64), {}, "need q .batch"),
        ((4, 64), (4, 128), {}, "need q .batch"),
        ((64,), (4, 64), {}, "need q .batch"),
        ((0, 64), (4, 64), {}, "nothing to multiply"),
        ((4, 64), (4, 64), {"arch": "sm_80"}, "arch must be"),
        ((4, 64), (4, 64), {"scale": float("nan")}, "scale must be"),
        ((4, 64), (4, 64), {"step": 6}, "at most 5"),
        ((4, 64), (4, 64), {"tiles_per_block": 0}, "at least 1"),
        ((4, 64), (4, 64), {"edits": {"no such line": ""}}, "does not contain 'no such line'"),
        ((4, 64), (5, 64), {"step": 5}, "multiple of 4 keys"),
    ],
)
def test_what_is_unsupported_is_refused(q, k, options, message):
    with pytest.raises(ValueError, match=message):
        qk.batched_scores(np.ones(q), np.ones(k), **options)


@pytest.mark.gpu
@pytest.mark.parametrize("queries", [1, 300])
def test_device_arrays_give_the_same_bits(queries):
    import cupy

    on_host = check(((3,), queries, 2004, 128))
    pairs = [
        [cupy.asarray(x.astype(t)) for x in (on_host.q, on_host.k)]
        for t in ("f4", ml_dtypes.bfloat16)
    ]
    torch = pytest.importorskip("torch")
    pairs.append([torch.as_tensor(each, device="cuda").bfloat16() for each in pairs[0]])
    for pair in pairs:
        assert np.array_equal(qk.batched_scores(*pair).values.get(), on_host.values)


PARITY_0 = {"wait(tile / STAGES % 2)": "wait(0)"}
DAWDLE = {"  load_keys(tile);": "  for (volatile int i = 0; i < 1000; ++i) {} load_keys(tile);"}
# The edits, the kind of the finding, and words from a line that it must name.
WRONG = {
    "parity": (PARITY_0, "deadlock", "full[stage].wait(0)"),
    "parity, with a slow producer": (PARITY_0 | DAWDLE, "race", "product.multiply"),
    "too many bytes": (
        {"expect(ROWS * HD * 2)": "expect(ROWS * HD * 4)"},
        "deadlock",
        "q_full.wait",
    ),
    "too few bytes": ({"expect(ROWS * HD * 2)": "expect(ROWS * HD)"}, "deadlock", "q_full.wait"),
    "no wait for empty": ({"shared.empty[tile % STAGES].wait": "(void)"}, "race", "tma::load"),
}


@pytest.mark.parametrize("arch", sweep(["sm_90a", "sm_100a"], quick=["sm_100a"]))
@pytest.mark.parametrize("mistake", WRONG)
def test_a_broken_ring_is_found_under_every_schedule(mistake, arch):
    edits, kind, line = WRONG[mistake]
    options = {"arch": arch, "edits": edits, "tiles_per_block": 5, "check": True}
    for seed in range(3):
        with pytest.raises(labkit.KernelError) as caught:
            qk.batched_scores(*operands((), 4, 320, 64), seed=seed, **options)
        finding = caught.value.findings[0]
        assert finding.kind == kind and any(line in site.source for site in finding.sites), finding
        if kind == "race":
            assert ("flip the parity" in finding.fix) == mistake.startswith("parity"), finding


@pytest.mark.parametrize("stages", [1, 3])
def test_the_rings_picture_has_each_tile_where_the_tma_put_it(stages):
    result = ring.five_tiles(ring.with_stages(stages), seed=1)
    assert qk.element_gate(result).passed and not result.run.findings
    trace, history = result.run.trace, list(ring.changes(result.run))
    copies = trace.where(
        np.char.startswith(trace.instruction.astype(str), "cp.async.bulk"),
        space="shared",
        access="store",
    )
    # The first copy is of the queries.
    starts = [copies.where(step=step).address.min() for step in np.unique(copies.step)][1:]
    for tile, start in enumerate(starts):
        life = [(each.state, each.stage) for each in history if each.tile == tile]
        stage = (start - starts[0]) // (64 * 64 * 2)
        assert life == [(state, stage) for state in ("loading", "ready", "in use", "free")]
    picture = ring.draw_ring(result.run)
    assert len(starts) == 5 and f"up to {stages} tile" in picture.note
    assert f"tile 4 is in use, in stage {4 % stages}" in picture.body


@pytest.mark.parametrize("seed", sweep([0, 1, -1, 2], quick=[1]))
def test_each_further_stage_lets_one_more_tile_load_while_another_is_in_use(seed):
    explorer = qk.ring_explorer(seed)
    explorer.controls["stages"].value = 1
    assert "No tile loads while another is in use" in explorer.picture.note
    for stages in (2, 3, 4):
        explorer.controls["stages"].value = stages
        assert f"in use, up to {stages - 1} more can be loading" in explorer.picture.note


@pytest.mark.parametrize("seed", [1, -1])
def test_the_stepper_picks_out_the_marks_of_those_who_act(seed):
    run = ring.five_tiles(seed=seed).run
    for number, event in enumerate(run.trace.mbarriers()):
        body = draw_mbarriers(run, number).body
        marked = set(re.findall(r'class="marked".*?<title>(warp \d|TMA) ', body))
        warps = {f"warp {thread // 32}" for thread in event.threads}
        assert marked == {"init": set(), "deliver": {"TMA"}}.get(event.action, warps), number


@pytest.mark.parametrize("step", sweep(range(6), quick=[0, 5]))
def test_the_lines_that_a_step_shows_are_the_lines_that_it_runs(step):
    options = {"instantiate": ["pipeline<64>"], "include_dirs": [PIPELINE.parent]}
    shown = labkit.compile("\n".join(steps.source_at(step)), "sm_90a", **options)
    run = labkit.compile(PIPELINE, "sm_90a", {"STEP": step}, **options)
    instructions = [
        [
            line
            for line in module.ptx.splitlines()
            if not re.match(r"\s*(\.loc|\.file|\.b8|//|$)", line)
        ]
        for module in (shown, run)
    ]
    assert instructions[0] == instructions[1]
