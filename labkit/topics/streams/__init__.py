"""Programs that lack a wait: what `12_streams_and_waits` examines."""

from labkit.topics.streams.failures import draw_failures, recorded
from labkit.topics.streams.opening import check_parameters, draw_parts
from labkit.topics.streams.programs import BATCHES, UPLOAD
from labkit.topics.streams.waits import orders_upload_by_its_stream, repairs_batches, wait_explorer

__all__ = [
    "BATCHES",
    "UPLOAD",
    "check_parameters",
    "draw_failures",
    "draw_parts",
    "orders_upload_by_its_stream",
    "recorded",
    "repairs_batches",
    "wait_explorer",
]
