"""What `12_streams_and_waits` starts with: the check of its parameter, and its diagram."""

from typing import Any

from labkit.topics.parameters import require_whole_number
from labkit.views.diagram import Arrow, Box, draw_diagram
from labkit.views.picture import Picture


def check_parameters(elements: Any) -> None:
    require_whole_number("elements", elements, 1, 2**20)


def draw_parts() -> Picture:
    host = Box("The host\nruns your C++,\nand does not wait\nunless you ask", 0, 34, 150, 116)
    gpu = Box("The GPU", 250, 0, 580, 164, colour=None)
    loader = Box("Stream loader\ndoes its work in order", 264, 34, 220, 46, colour=2)
    worker = Box("Stream worker\ndoes its work in order", 264, 104, 220, 46, colour=2)
    memory = Box("Global memory\nboth streams can use it\nat the same time", 606, 34, 210, 116, 1)
    arrows = [
        Arrow(host, loader, "submits"),
        Arrow(host, worker, "submits"),
        Arrow(loader, memory, "reads, writes", both_ways=True),
        Arrow(worker, memory, "reads, writes", both_ways=True),
    ]
    boxes = [host, gpu, loader, worker, memory]
    return draw_diagram("Three things that run at their own pace", boxes, arrows)
