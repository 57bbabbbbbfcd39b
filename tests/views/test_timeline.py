import numpy as np
import pytest

import labkit
from labkit.topics import clusters, qk
from labkit.topics.clinic import CASES
from labkit.views import draw_timeline, timeline_explorer
from labkit.views.timeline.alarms import story_of
from labkit.views.timeline.marks import comes_after

RACES = ["missing_barrier", "reused_tile", "early_copy", "unfinished_mma", "lost_update"]


def story(run, block=None):
    return story_of(run, run.trace, block)


def outcome(launch, *arguments, **options):
    try:
        return launch(*arguments, trace=True, seed=1, **options).run
    except labkit.KernelError as error:
        return error.run


def ring(edits=None, arch="sm_90a"):
    options = {"edits": edits, "arch": arch, "tiles_per_block": 5}
    return outcome(qk.batched_scores, np.ones((8, 64)), np.ones((320, 64)), **options)


@pytest.mark.parametrize("name", RACES)
def test_a_race_is_two_marks_at_its_lines_with_no_path(name):
    run = CASES[name].examine(trace=True).run
    first, second = story(run).alarms
    for mark, site in zip((second, first), run.findings[0].sites, strict=False):
        assert (site.file, site.line) in mark.lines
    assert first.lane == second.lane or not comes_after(second, first)
    assert draw_timeline(run).body.count('class="alarm"') == 2


def test_a_barrier_makes_the_path():
    marks = story(CASES["missing_barrier"].repaired.examine(trace=[0]).run).marks
    assert [each.label for each in marks.all if each.lane == (0, 7)] == ["ld, st", "sync", "ld, st"]
    assert comes_after(marks.last[0, 0], marks.last[0, 7].previous.previous)
    assert not comes_after(marks.last[0, 0], marks.last[0, 7])


def test_a_path_that_lacks_a_proxy_fence_is_not_said_to_be_missing():
    run = CASES["missing_proxy_fence"].examine(trace=True).run
    assert "A path joins its two marks, but that is not enough" in draw_timeline(run).note


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_in_a_ring_of_two_a_refill_comes_after_the_mma_of_two_tiles_before(arch):
    marks = story(ring(arch=arch)).marks.all
    loads = [each for each in marks if each.label == "copy" and "signals full" in each.says]
    mmas = [each for each in marks if each.label == "mma"]
    assert len(loads) == 5 and comes_after(mmas[-1], loads[-1])
    assert comes_after(loads[2], mmas[0]) and not comes_after(loads[1], mmas[0])


def test_a_deadlock_is_a_cycle_of_waits():
    one_a_warp = "if (threadIdx.x % 32 == 0) shared.empty[stage].arrive();"
    debts = story(ring({"shared.empty[stage].arrive();": one_a_warp})).debts
    warps = {tuple(tuple(sorted(m.lane[1] for m in group)) for group in debt) for debt in debts}
    assert warps == {((4,), (0, 1, 2, 3)), ((0, 1, 2, 3), (4,))}


def test_bytes_that_never_come_are_named():
    run = CASES["wrong_byte_count"].examine(trace=True).run
    assert "warps 0-7 wait at arrived, for 1,024 bytes that nobody sends" in draw_timeline(run).note


def test_two_named_barriers_can_deadlock():
    body = 'if (threadIdx.x < 32) asm("bar.sync 1, 64;"); else asm("bar.sync 2, 64;");'
    with pytest.raises(labkit.KernelError) as caught:
        labkit.compile(f"__global__ void k() {{ {body} }}")["k"](1, 64, trace=True)
    assert "warp 0 waits at barrier 1, probably for warp 1" in draw_timeline(caught.value).note


def test_a_pairs_mma_waits_for_both_blocks_copies_and_both_blocks_wait_for_it():
    marks = story(outcome(clusters.pair_scores, np.ones((256, 64)), np.ones((128, 64)))).marks
    mma = marks.last[0, "tensor core"]
    assert (1, "tensor core") not in marks.last
    assert all(comes_after(mma, marks.last[block, "TMA"]) for block in (0, 1))
    assert all(comes_after(marks.last[block, 3], mma) for block in (0, 1))


def test_a_long_run_is_shown_a_window_at_a_time():
    explorer = timeline_explorer(ring())
    assert "columns 0-13 of" in explorer.picture.title and "not time" in explorer.picture.note
    explorer.controls["column"].value = 20
    assert "columns 20-33 of" in explorer.picture.title
    assert "pipeline.cu:" in explorer.picture.body


def test_the_two_sides_of_a_race_are_both_shown_however_far_apart():
    source = """__global__ void k(int* x) {  // </title><script>
      if (threadIdx.x == 32) *x = 1; /* <script> */
      if (threadIdx.x < 32) for (int i = 0; i < 40; ++i) asm volatile("bar.sync 1, 32;");
      if (threadIdx.x == 0) x[1] = *x;
    }"""
    with pytest.raises(labkit.KernelError) as caught:
        labkit.compile(source)["k"](1, 64, (np.zeros(2, np.int32),), trace=True)
    body = draw_timeline(caught.value).body
    assert body.count('class="alarm"') == 2 and 'class="gap"' in body and "<script>" not in body


def test_what_cannot_be_drawn_says_why():
    patient = CASES["missing_barrier"].repaired
    with pytest.raises(ValueError, match="trace=True"):
        draw_timeline(patient.examine().run)
    with pytest.raises(ValueError, match="whose blocks are 2"):
        draw_timeline(patient.examine(trace=[2]).run, block=0)
    with pytest.raises(ValueError, match="The last is 2"):
        draw_timeline(patient.examine(trace=[2]).run, start=3)
