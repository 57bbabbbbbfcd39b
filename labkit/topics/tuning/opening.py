"""What `13_why_is_it_slow` starts with: the check of its parameters, and its diagram."""

from typing import Any

from labkit.topics.parameters import require_one_of
from labkit.topics.tuning.accuracy import recorded_cards
from labkit.views.diagram import Arrow, Box, draw_diagram
from labkit.views.picture import Picture


def check_parameters(card: Any) -> None:
    require_one_of("card", card, [each.lower() for each in recorded_cards()])


def draw_parts() -> Picture:
    sm = Box("One of 132 streaming multiprocessors (SMs)", 0, 0, 480, 200, colour=None)
    issue = Box("Instruction issue\nstarts four instructions a cycle", 14, 34, 452, 50, colour=4)
    pipes = Box("Pipes\ndo the arithmetic:\nfp32, fp64, integer, ...", 14, 116, 200, 70, colour=2)
    l1 = Box("L1 and shared memory\nmake one pass a cycle", 266, 116, 200, 70, colour=1)
    l2 = Box("L2 cache\nserves all\nthe SMs", 560, 116, 100, 70, colour=1)
    dram = Box("DRAM\nholds global\nmemory", 724, 116, 110, 70, colour=1)
    arrows = [
        Arrow(issue, pipes),
        Arrow(issue, l1),
        Arrow(l1, l2, both_ways=True),
        Arrow(l2, dram, both_ways=True),
    ]
    return draw_diagram(
        "The units that can hold a kernel up", [sm, issue, pipes, l1, l2, dram], arrows
    )
