"""setmaxnreg: a warp gives registers back to its block, or waits to take more."""

import numpy as np

from labkit.emulator.decode import Decoder, Step, instruction
from labkit.emulator.isa.aligned import together_when_possible
from labkit.emulator.threads import Threads


@instruction("setmaxnreg")
def set_registers(d: Decoder) -> Step:
    grows, wanted = d.one_of("inc", "dec") == "inc", d.immediate(0)
    d.type()

    def attempt(threads: Threads) -> np.ndarray:
        at_launch, done = threads.machine.job.adjustable_registers, np.ones(threads.count, bool)
        for rows, warp in threads.split(threads.warps) if at_launch else ():
            counts = warp.block.register_counts
            held = counts.get(warp.first, at_launch)
            if wanted != held and (wanted > held) != grows:
                message = (
                    f"setmaxnreg.{'inc' if grows else 'dec'} from {held} registers to {wanted}"
                )
                threads.machine.report.fail("limit", message, warp)
            spare = sum(at_launch - count for count in counts.values())
            done[rows] = wanted - held <= spare
            if done[rows.start]:
                counts[warp.first] = wanted
                threads.machine.progress.changed()
        return done

    waiting = f"wait in setmaxnreg for {wanted} registers, more than the others have given back"
    return together_when_possible(d, attempt, waiting)
