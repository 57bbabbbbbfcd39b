"""What an instruction costs: measured on the reader's GPU, or else taken from the recordings."""

from collections.abc import Sequence
from dataclasses import replace

from labkit.recordings.formats import Measurements, origin
from labkit.topics.probes import speed
from labkit.topics.probes.chains import parse
from labkit.topics.probes.instructions import instruction
from labkit.topics.probes.stopwatch import Refused, Stopwatch
from labkit.views.picture import Picture

_RECORDED_ARCH = "sm_90a"


def draw_cost(text: str) -> Picture:
    """The latency and the throughput of PTX such as "add.u32", or why it cannot be timed."""
    try:
        if Stopwatch().on_gpu:
            return instruction(text).picture()
        return _from_recordings(text, [speed.recorded(card) for card in speed.RECORDINGS])
    except Refused as refusal:
        return Picture("That cannot be timed", note=f"{refusal}.")


def _from_recordings(text: str, cards: Sequence[Measurements]) -> Picture:
    recorded = list(speed.instruction_costs(cards[0]))
    opcode, *others = {each.opcode for each in parse(text).statements}
    if others or opcode not in recorded:
        picture = instruction(text).picture()
        missing = f"The recordings do not include it. They have {', '.join(recorded)}."
        return replace(picture, note=f"{picture.note}\n{missing}")

    # The machine code that is shown must be for the cards whose figures are shown.
    cost = instruction(text, Stopwatch(_RECORDED_ARCH, "emulator"))
    lines = ["No GPU is in use, so these figures are from the recordings."]
    if text.strip(" ;\n") != opcode:
        lines.append(f"They are for `{opcode}` with labkit's own choice of operands.")
    for card in cards:
        latency, throughput = speed.instruction_costs(card)[opcode]
        lines.append(
            f"On the {card['card']}, the latency is {latency:.1f} cycles, and the throughput is "
            f"{throughput:.1f} threads a cycle on each SM."
        )
    origins = [*map(origin, cards), f"The chain was checked on the {cost.device}"]
    return Picture(cost.ptx, cost.listing(), "\n".join(lines), ". ".join(origins))
