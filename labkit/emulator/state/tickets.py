"""Tickets, which say who did something and when, and the loops that ask whether one is known.

A ticket is an entry of a vector clock, packed into one integer so that NumPy can hold many. From
the high bits to the low it has four marks, an agent (its kind, block and thread), and a time. 0
stands for nothing.
"""

from enum import IntEnum
from typing import Any

import numpy as np

from labkit.hardware.targets import MAX_THREADS, WARP
from labkit.support.loops import inner_loop, loop_helper

THREAD_SHIFT, BLOCK_SHIFT, KIND_SHIFT = 25, 35, 55
TIME = 2**THREAD_SHIFT - 1
THREAD = (MAX_THREADS - 1) << THREAD_SHIFT
BLOCKS = 2 ** (KIND_SHIFT - BLOCK_SHIFT)
KIND = 15 << KIND_SHIFT
RELAXED = 1 << 59  # passed on by a `.relaxed` arrival, which orders no memory
UNFENCED = 1 << 60  # learnt from a flag, with no fence since
CLUSTER_ONLY = 1 << 61  # published by a fence or release that reaches only its own cluster
BLOCK_ONLY = 1 << 62  # or only its own block
MARKS = RELAXED | UNFENCED | CLUSTER_ONLY | BLOCK_ONLY


class Agent(IntEnum):
    """What one agent does finishes in order. From MMA on, each is an asynchronous unit."""

    THREAD = 0
    WARP = 1  # in a clock, these two stand for each of their threads
    BLOCK = 2
    MMA = 3  # tcgen05.mma and tcgen05.cp
    TMEM_STORE = 4
    TMEM_LOAD = 5
    WGMMA = 6
    COPY = 7  # cp.async
    BULK_LOAD = 8  # its thread field numbers the mbarrier that it completes on
    BULK_READ = 9  # a bulk store's two halves, which can be waited for separately
    BULK_WRITE = 10
    REMOTE_STORE = 11  # st.async and red.async, numbered as BULK_LOAD is
    CANCEL = 12  # clusterlaunchcontrol, likewise
    MAP_READ = 13  # the first part of a TMA copy, in which it reads a map in global memory


# The rows of a table with a column for each thread: its own ticket with no time, and then the
# times up to which it knows what its cp.async, it, its warp and its block have done, and its warp's
# tcgen05.st and tcgen05.ld.
IDENTITY, COPY_TIME, OWN_TIME, WARP_TIME, BLOCK_TIME, TMEM_STORE_TIME, TMEM_LOAD_TIME = range(7)
ROW_OF_AGENT = {
    Agent.COPY: COPY_TIME,
    Agent.THREAD: OWN_TIME,
    Agent.WARP: WARP_TIME,
    Agent.BLOCK: BLOCK_TIME,
    Agent.TMEM_STORE: TMEM_STORE_TIME,
    Agent.TMEM_LOAD: TMEM_LOAD_TIME,
}

_AGENTS = list(Agent)  # to index this is quicker than to call the class
_LANE = (WARP - 1) << THREAD_SHIFT
_UNUSED_BITS = {Agent.WARP: _LANE, Agent.BLOCK: THREAD}
_AS_WARP, _AS_BLOCK, _AS_COPY = (
    int(agent) << KIND_SHIFT for agent in (Agent.WARP, Agent.BLOCK, Agent.COPY)
)
# By row: the bits of an identity that its agent keeps, and those that say which kind it is.
_KEPT_BITS = ~np.array([[0], [0], [0], [_LANE], [THREAD], [_LANE], [_LANE]])
_KIND_BITS = np.array([0, *ROW_OF_AGENT])[:, None] << KIND_SHIFT
_TMEM_ROWS = {
    Agent.TMEM_STORE << KIND_SHIFT: TMEM_STORE_TIME,
    Agent.TMEM_LOAD << KIND_SHIFT: TMEM_LOAD_TIME,
}


def agent_of(ticket: int) -> Agent:
    return _AGENTS[ticket >> KIND_SHIFT & 15]


def thread_of(tickets: Any) -> Any:
    return tickets >> THREAD_SHIFT & (MAX_THREADS - 1)


def block_of(tickets: Any) -> Any:
    """As `Grid.serials` counts blocks."""
    return tickets >> BLOCK_SHIFT & (BLOCKS - 1)


def recast(tickets: Any, agent: Agent) -> Any:
    """The same thread and time for another kind of agent, or that thread's warp or block."""
    return tickets & ~(KIND | _UNUSED_BITS.get(agent, 0)) | agent << KIND_SHIFT


def from_times(times: np.ndarray, rows: slice) -> np.ndarray:
    """The tickets that these rows of a table of times stand for."""
    tickets: np.ndarray = times[IDENTITY] & _KEPT_BITS[rows] | _KIND_BITS[rows] | times[rows]
    return tickets


def is_in_times(ticket: int, times: np.ndarray, thread: int) -> bool:
    """Whether that thread's column of the table covers it. Other units are only ever in clocks."""
    kind = ticket & KIND
    if kind in (0, _AS_COPY):
        identity, copied, _, warp, block = times[: BLOCK_TIME + 1, thread].tolist()
        return known_by_time(ticket, identity, warp, block, copied)
    if not (row := _TMEM_ROWS.get(kind)):
        return False
    is_own_warps = ticket ^ kind ^ times.item(IDENTITY, thread) <= _LANE | TIME
    return bool(is_own_warps and ticket & TIME <= times.item(row, thread))


@loop_helper
def known_by_time(ticket: int, identity: int, warp: int, block: int, copied: int) -> bool:
    """Whether program order or a barrier puts the ticket before what a thread does now."""
    apart, time = (ticket ^ identity) & ~TIME, ticket & TIME
    if apart <= THREAD:
        return apart == 0 or time <= (warp if apart <= _LANE else block)
    return ticket == 0 or (apart == _AS_COPY and time <= copied)


@inner_loop
def find_unknown(
    firsts: np.ndarray,
    span: int,
    ids: np.ndarray,
    table: np.ndarray,
    newest: int,
    floors: np.ndarray,
    skip_repeats: bool,
    times: np.ndarray,
    found: np.ndarray,
) -> int:
    """Thread `ids[n]` meets the tickets in `span` columns of `table`, from `firsts[n]` on.

    Each that it does not know by time gets a row of `found`: n, the column, the ticket, and its
    row of the table. Returns their number. No row has a later ticket than row `newest`. Each
    thread takes all tickets up to its time in `floors` as known. With
    `skip_repeats`, a thread that meets one ticket again and again gets one row.
    """
    count, last_ticket, last_who = 0, 0, 0
    identity, warp = times[IDENTITY], times[WARP_TIME]
    block, copied = times[BLOCK_TIME], times[COPY_TIME]
    for n in range(len(firsts)):
        who = ids[n]
        floor = floors[who]
        for cell in range(firsts[n], firsts[n] + span):
            if table[newest, cell] & TIME <= floor:
                continue
            for row in range(len(table)):
                ticket = table[row, cell]
                if ticket & TIME <= floor or (ticket == last_ticket and who == last_who):
                    continue
                if skip_repeats:
                    last_ticket, last_who = ticket, who
                if not known_by_time(ticket, identity[who], warp[who], block[who], copied[who]):
                    found[count, 0], found[count, 1] = n, cell
                    found[count, 2], found[count, 3] = ticket, row
                    count += 1
    return count


@loop_helper
def _time_in(clock: Any, ticket: int) -> int:
    """The time that the sorted `clock` has for the ticket's agent, or 0.

    The binary search has no branch in it, since the processor would often guess one wrong.
    """
    agent, low, size = ticket & ~TIME, 0, len(clock)
    while size > 1:
        half = size >> 1
        low += half * (clock[low + half - 1] < agent)
        size -= half
    return int(clock[low] & TIME) if size > 0 and clock[low] ^ agent <= TIME else 0


@loop_helper
def is_covered(clock: Any, ticket: int) -> bool:
    """Whether the clock has it: as itself, or as its warp's or block's."""
    time = max(ticket & TIME, 1)
    if ticket & KIND:
        return _time_in(clock, ticket) >= time
    return (
        _time_in(clock, ticket & ~THREAD | _AS_BLOCK) >= time
        or _time_in(clock, ticket & ~_LANE | _AS_WARP) >= time
        or _time_in(clock, ticket) >= time
    )


@inner_loop
def mark_covered(tickets: np.ndarray, clock: np.ndarray, covered: np.ndarray) -> None:
    """Neighbours often come from one warp, whose time is then looked up only once."""
    warp, known_until = -1, 0
    for n in range(len(tickets)):
        ticket = tickets[n]
        if not ticket & KIND and ticket & ~(_LANE | TIME) != warp:
            warp = ticket & ~(_LANE | TIME)
            of_block = _time_in(clock, warp & ~THREAD | _AS_BLOCK)
            known_until = max(of_block, _time_in(clock, warp | _AS_WARP))
        if not ticket & KIND and 0 < ticket & TIME <= known_until:
            covered[n] = True
        elif n > 0 and ticket == tickets[n - 1]:
            covered[n] = covered[n - 1]
        else:
            covered[n] = _time_in(clock, ticket) >= max(ticket & TIME, 1)


@inner_loop
def count_covered(
    found: np.ndarray, ids: np.ndarray, serials: np.ndarray, clock: np.ndarray
) -> int:
    """Of the leading rows from `find_unknown` whose threads have the first row's clock."""
    serial = serials[ids[found[0, 0]]]
    for row in range(len(found)):
        if serials[ids[found[row, 0]]] != serial:
            return row
        is_repeat = row > 0 and found[row, 2] == found[row - 1, 2]
        if not (is_repeat or is_covered(clock, found[row, 2])):
            return row
    return len(found)
