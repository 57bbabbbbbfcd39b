"""Writes the recordings' figures into the README and the docs: `python -m tools.figure_tables`.

A page marks the place with `<!-- figures: NAME -->` and `<!-- end -->`. What lies between them is
replaced by the result of the function NAME in this file.
"""

import json
import re
from math import ceil
from statistics import geometric_mean, median

from labkit.profiling.results import LIKELY_ERROR
from labkit.recordings import cards
from labkit.support.paths import ROOT
from labkit.topics.clinic import CASES
from labkit.topics.tuning import accuracy
from tools.estimates import counts

PAGES = [ROOT / name for name in ("README.md", "docs/benchmarks.md", "docs/emulator.md")]
PAGES.append(ROOT / "docs/profiling.md")
_PLACE = re.compile(r"<!-- figures: (\w+) -->.*?<!-- end -->", re.DOTALL)


def _recording(topic, name="h100_speed"):
    return json.loads((ROOT / f"labkit/topics/{topic}/data/{name}.json").read_text("utf-8"))


ESCHA, MUH, RMA, QK, CLUSTERS = map(_recording, ("escha", "muh", "rma", "qk", "clusters"))
H100, H200 = cards.recorded("H100"), cards.recorded("H200")


def _table(header, rows):
    head, *body = ("| " + " | ".join(map(str, row)) + " |" for row in [header, *rows])
    return "\n".join([head, "|" + "---|" * len(header), *body])


def _us(time):
    return f"{time['us']:,.1f}"


def _speed_up(peer, ours):
    return f"{peer['us'] / ours['us']:.2f}x"


def _rounded(*values):
    return [f"{value:,.0f}" if value >= 100 else f"{value:#.3g}" for value in values]


def _shape(sizes):
    return " x ".join(map(str, sizes))


def _origin(recording):
    return "The recording was made by `{command}`, on an {card} with driver {driver}.".format(
        **recording
    )


def _conditions(recording, times):
    spread = ceil(200 * max(time["spread"] / time["us"] for time in times)) / 2
    return f"{_origin(recording)}\nThe spread of each of labkit's times is under {spread:g}%."


def _ceiling(recording):
    return f"The ceiling is {recording['ceiling'] / 1e12:.2f} TB/s."


def _over_exllamav3(codebook, rows):
    return [
        cell["exllamav3"]["us"] / cell["labkit"]["us"]
        for cell in ESCHA["cells"]
        if cell["codebook"] == codebook and cell["rows"] in rows
    ]


def escha_conditions():
    ours, theirs = (
        max(cell[who]["error"] for cell in ESCHA["cells"]) for who in ("labkit", "exllamav3")
    )
    return (
        f"{_conditions(ESCHA, [cell['labkit'] for cell in ESCHA['cells']])}\n"
        f"The largest relative error is {ours:.2g} for labkit, "
        f"and {theirs:.2g} for exllamav3 {ESCHA['exllamav3']}."
    )


def escha_speed_ups():
    rows = []
    for codebook in ("mcg", "mul1"):
        groups = [_over_exllamav3(codebook, group) for group in ([1], [1, 8, 16], [64])]
        means = [f"{geometric_mean(each):.2f}x ({min(each):.2f}x)" for each in groups]
        rows.append([f"`{codebook}`", *means])
    return _table(["codebook", "M = 1", "M up to 16", "M = 64"], rows)


def escha_times():
    layers = {}
    for cell in ESCHA["cells"]:
        shape = _shape([cell["inputs"], cell["outputs"]])
        layers.setdefault((shape, f"`{cell['codebook']}`", cell["bits"]), []).append(cell)
    rows = []
    for layer, cells in layers.items():
        pairs = [f"{_us(cell['labkit'])} / {_us(cell['exllamav3'])}" for cell in cells]
        rows.append([*layer, *pairs, _us(cells[-1]["cublas"])])
    header = ["IC x OC", "codebook", "bits", "M = 1", "M = 8", "M = 16", "M = 64", "cuBLAS, M = 64"]

    losses = [cell for cell in ESCHA["cells"] if cell["cublas"]["us"] < cell["labkit"]["us"]]
    places = sorted({"{inputs} x {outputs} with M = {rows}".format(**cell) for cell in losses})
    verdict = f"cuBLAS is faster than labkit in {len(losses)} of the {len(ESCHA['cells'])} cases."
    if places:
        verdict += f" That happens only at {' and at '.join(places)}."
    return f"{_table(header, rows)}\n\n{verdict}"


def escha_steps():
    changes = {
        "plain: a warp a tile": "The first kernel gives each tile of weights to one warp.",
        "a strip a thread": "Each thread loads and decodes 64 consecutive weights.",
        "IC split over blocks": "Several blocks share the input channels, so more SMs have work.",
        "shared shifts": "One shift instruction extracts the bits of two weights.",
        "the tensor core adds": "The tensor core adds up the two parts of each decoded weight.",
        "4 tiles in flight (not kept)": "Later tiles are prefetched. Layers do not use this step.",
        "whole layer, two launches": "The layer's scales and rotations are added.",
        "whole layer, fused": "The main kernel prepares the input itself, which saves a launch.",
    }
    rows = [[name, changes[name], _us(time)] for name, time in ESCHA["steps"].items()]
    return _table(["the lesson's name for the step", "what it does", "time, µs"], rows)


def escha_ceilings():
    bandwidth = ESCHA["ceilings"]["bytes_per_second"]
    decoding = ESCHA["ceilings"]["weights_per_second"]
    rates = {
        f"memory, at {bandwidth / 1e12:.2f} TB/s": [bandwidth * 8 / bits for bits in (2, 3)],
        "decoding": [decoding[bits]["SHARED_SHIFTS"] for bits in "23"],
        "decoding without the addition": [decoding[bits]["UNSUMMED"] for bits in "23"],
    }
    rows = [[name, *(f"{rate / 1e12:.1f}" for rate in both)] for name, both in rates.items()]
    return _table(["ceiling", "rate at 2 bits", "rate at 3 bits"], rows)


def muh_shapes():
    rows = []
    for name, sweep in MUH["algorithms"].items():
        times = {(threads, items): time for threads, items, time in sweep["cells"] if time}
        best = [_shape(min(times, key=times.get)), _us(sweep["labkit"])]
        picks = [f"{times[tuple(sweep['picks'][who])]:.1f}" for who in ("muh", "CUB")]
        share = sweep["bytes"] / sweep["labkit"]["us"] * 1e6 / MUH["ceiling"]
        rows.append([name, sweep["description"], *best, *picks, f"{share:.0%}"])
    header = ["algorithm", "work", "best shape", "best shape, µs", "muh's shape, µs"]
    header += ["CUB's shape, µs", "share of the ceiling"]
    conditions = _conditions(MUH, [sweep["labkit"] for sweep in MUH["algorithms"].values()])
    return f"{conditions} {_ceiling(MUH)}\n\n{_table(header, rows)}"


def muh_peers():
    rows = [
        [name, peer, _us(time), _speed_up(time, sweep["labkit"])]
        for name, sweep in MUH["algorithms"].items()
        for peer, time in sweep["peers"].items()
    ]
    return _table(["algorithm", "peer", "peer's time, µs", "speed-up"], rows)


def muh_determinism():
    levels = MUH["algorithms"]["reduce"]["levels"]
    return _table(
        ["level", "time, µs"], [[f"`{name}`", _us(each)] for name, each in levels.items()]
    )


_LAYOUTS = {
    "Contiguous": "contiguous",
    "RowMajor": "padded rows",
    "ColumnMajor": "column-major",
    "Arbitrary": "gaps between elements",
    "Transpose": "transposed by the copy",
}


def _best_scope(layout):
    return min(layout["scopes"].values(), key=lambda time: time["us"])


def rma_times():
    rows, ours = [], []
    for name, layout in RMA["layouts"].items():
        strides = ["{}, {}".format(*side) for side in layout["strides"]]
        times = layout["scopes"].values()
        rows.append([_LAYOUTS[name], *strides, *map(_us, times), _us(layout["torch"])])
        ours += times
    header = ["layout", "source strides", "destination strides"]
    header += ["thread, µs", "warp, µs", "block, µs", "torch, µs"]
    return f"{_conditions(RMA, ours)}\n\n{_table(header, rows)}"


def rma_rates():
    rows = []
    for name, layout in RMA["layouts"].items():
        best = _best_scope(layout)
        rates = f"{best['bytes_per_second'] / 1e9:,.0f}", f"{best['messages_per_second'] / 1e6:.1f}"
        rows.append([_LAYOUTS[name], _speed_up(layout["torch"], best), *rates])
    header = ["layout", "speed-up over torch", "bandwidth, GB/s", "millions of tiles per second"]
    return _table(header, rows)


def rma_with_quiet():
    rows = [
        [scope, f"{each['quieted_us']:.1f}", f"{each['one_tile_us']:.1f}"]
        for scope, each in RMA["layouts"]["Contiguous"]["scopes"].items()
    ]
    return _table(["scope", "all the tiles, µs", "one tile, µs"], rows)


def qk_times():
    rows = []
    for each in QK["shapes"]:
        (batch, queries, keys, head), ours, peer = each["shape"], each["labkit"], each["cublas"]
        moved = batch * (2 * (queries + keys) * head + 4 * queries * keys)  # bf16 in, float32 out
        share = f"{moved / ours['us'] * 1e6 / QK['ceiling']:.0%}"
        rows.append([_shape(each["shape"]), _us(ours), _us(peer), _speed_up(peer, ours), share])
    header = ["batch x queries x keys x head size", "labkit, µs", "cuBLAS, µs", "speed-up"]
    table = _table([*header, "share of the ceiling"], rows)
    return f"{_conditions(QK, [each['labkit'] for each in QK['shapes']])} {_ceiling(QK)}\n\n{table}"


def qk_steps():
    changes = {
        "one tile": "The first kernel handles one tile at a time, and its threads do the copying.",
        "swizzle": "Tiles are rearranged in shared memory to avoid bank conflicts.",
        "TMA": "The TMA, the GPU's copy engine for tiles, does the loading.",
        "stages": "The next tile loads into a second buffer while this one is multiplied.",
        "warp roles": "A warp of its own starts the loads, and the others multiply.",
        "epilogue": "The TMA stores the scores too.",
    }
    rows = [[name, changes[name], _us(time)] for name, time in QK["shapes"][2]["steps"].items()]
    sweeps = [each["by_tiles"] for each in QK["shapes"] if "by_tiles" in each]
    worst = max(each["2"]["us"] / min(time["us"] for time in each.values()) for each in sweeps)
    table = _table(["the lesson's name for the step", "what it does", "time, µs"], rows)
    return (
        f"{table}\n\nThe default is two tiles for each block. On every shape with several queries, "
        f"its time is within {ceil(100 * (worst - 1))}% of the best time with 1 to 32 tiles."
    )


def multicast_times():
    rows, times = [], []
    for each in CLUSTERS["shapes"]:
        for blocks, ways in each["clusters"].items():
            rows.append([_shape(each["shape"]), blocks, *map(_us, ways.values())])
            times += ways.values()
    header = ["heads x queries x keys", "blocks in a cluster", "own loads, µs"]
    header += ["own loads and a handshake, µs", "multicast, µs"]
    return f"{_conditions(CLUSTERS, times)}\n\n{_table(header, rows)}"


def hardware_conditions():
    (clock,) = H100["tables"]["clock"]["while reading DRAM"].values()
    return f"{_origin(H100)} Its clock ran at {clock:.2f} GHz."


def instruction_costs():
    rows = []
    for name, by_warps in H100["tables"]["independent"].items():
        throughput = max(32 * int(warps) / cycles for warps, cycles in by_warps.items())
        rows.append([f"`{name}`", *_rounded(H100["tables"]["dependent"][name]["1"], throughput)])
    return _table(["instruction", "latency, cycles", "threads per cycle on each SM"], rows)


def memory_costs():
    rows = []
    for name, label in ("shared", "shared"), ("a neighbour's shared", "another block's shared"):
        tables = H100["tables"]
        latency, rate = _rounded(tables["latency"][name]["1024"], tables["bandwidth"][name]["1"])
        rows.append([label, latency, "", "", rate])
    # The bytes to chase through in order to stay in each level, and its published latency.
    levels = ("L1", 2**14, 40), ("L2", 2**23, 281), ("DRAM", 3 * 2**26, 690)
    for card, its_levels, prefix in (H100, levels, ""), (H200, levels[1:], "the H200's "):
        latency, bandwidth = card["tables"]["latency"], card["tables"]["bandwidth"]
        for name, size, published in its_levels:
            cycles = [latency[f"global, by {way}"][str(size)] for way in ("pointer", "index")]
            rate = min(bandwidth[name].values())
            rows.append([prefix + name, *_rounded(*cycles), published, *_rounded(rate)])
    header = ["memory", "latency by pointer, cycles", "latency by index, cycles"]
    return _table([*header, "published for a GH200, by index", "bytes per cycle on each SM"], rows)


def stride_costs():
    shared, cached = (H100["tables"]["stride"][name] for name in ("shared", "global"))
    rows = [[words, *_rounded(shared[words], cached[words])] for words in shared]
    return _table(["stride, in 4-byte words", "shared memory, cycles", "L2, cycles"], rows)


def tensor_core_costs():
    tables, rows = H100["tables"], []
    for kind, by_k in tables["mma.sync latency"].items():
        for k, cycles in by_k.items():
            costs = _rounded(cycles, tables["mma.sync rate"][kind][k])
            rows.append([f"`mma.sync` of {kind}", _shape([16, 8, k]), *costs])
    shown = {
        "bf16, A in shared": (16, ["32", "64", "256"]),
        "bf16, A in registers": (16, ["32", "64", "256"]),
        "tf32, A in shared": (8, ["256"]),
        "e4m3, A in shared": (32, ["256"]),
        "s8, A in shared": (32, ["256"]),
    }
    for kind, (k, widths) in shown.items():
        for n in widths:
            costs = _rounded(tables["wgmma latency"][kind][n], tables["wgmma rate"][kind][n])
            name = kind.replace("shared", "shared memory")
            rows.append([f"`wgmma` of {name}", _shape([64, n, k]), *costs])
    header = ["instruction", "M x N x K", "latency, cycles", "operations per cycle on each SM"]
    share = max(tables["wgmma rate"]["bf16, A in registers"].values()) / 4096
    return (
        f"{_table(header, rows)}\n\nThe best `wgmma` of bf16 reaches {share:.1%} of NVIDIA's stated "
        "peak, which is 4,096 operations per cycle."
    )


def tma_costs():
    latency, rate = (H100["tables"][name]["load from L2"] for name in ("TMA latency", "TMA rate"))
    rows = [[int(size) // 1024, *_rounded(latency[size], rate[size])] for size in latency]
    return _table(["size of the load, KiB", "latency, cycles", "bytes per cycle"], rows)


def gpu_headlines():
    slowest = min(QK["shapes"], key=lambda each: each["cublas"]["us"] / each["labkit"]["us"])
    work = "attention's scores (the QK GEMM), on the worst of four shapes"
    rows = [[work, "cuBLAS", _speed_up(slowest["cublas"], slowest["labkit"])]]
    for codebook in ("mul1", "mcg"):
        work = f"escha `{codebook}` layers with up to 16 rows of input, as a geometric mean"
        mean = geometric_mean(_over_exllamav3(codebook, [1, 8, 16]))
        rows.append([work, "exllamav3", f"{mean:.2f}x"])
    for name in ("reduce", "scan"):
        sweep = MUH["algorithms"][name]
        (cub,) = (time for peer, time in sweep["peers"].items() if peer.startswith("CUB"))
        rows.append([f"{name}, with its best settings", "CUB", _speed_up(cub, sweep["labkit"])])
    for name, tiles in ("Contiguous", "contiguous tiles"), ("RowMajor", "tiles with padded rows"):
        layout = RMA["layouts"][name]
        speed_up = _speed_up(layout["torch"], _best_scope(layout))
        rows.append([f"copying {tiles} to another process", "torch's strided copy", speed_up])
    return _table(["work on an H100", "peer", "speed-up"], rows)


_MISTAKES = {
    "missing_barrier": "A `__syncthreads()` is missing between a store and a load.",
    "warp_lockstep": "A `__syncwarp()` is missing.",
    "reused_tile": "A loop refills a tile that other threads are still reading.",
    "early_copy": "The destination of a `cp.async` is read too early.",
    "missing_guard": "A test for the end of the array is missing.",
    "overflowed_index": "An index overflows 32 bits.",
    "misaligned_slot": "A TMA tile is misaligned.",
    "missing_proxy_fence": "The proxy fence before a TMA store is missing.",
    "lost_update": "Several threads update one element with no atomic.",
    "unfenced_flag": "A block announces its result, with no fence after storing it.",
    "dirty_histogram": "A histogram in shared memory is never cleared.",
    "unset_best": "A variable is read before it has a value.",
    "shared_neighbour": "An index runs from one shared array into the next.",
    "shifted_swizzle": "A swizzled tile does not start where its pattern starts.",
    "wrong_byte_count": "An mbarrier is told to expect the wrong number of bytes.",
}


def symptoms():
    recording, rows = _recording("clinic", "symptoms"), []
    for name, mistake in _MISTAKES.items():
        case = recording["cases"][name]
        kinds = ", ".join(f"`{kind}`" for kind in sorted(set(CASES[name].examine().kinds)))
        rows.append([mistake, case["faulty"]["symptom"], case["tool"] or "none", kinds])
    header = ["mistake", "result on the GPU", "the tool that reports it", "the emulator's finding"]
    return f"{_origin(recording)}\n\n{_table(header, rows)}"


def estimates():
    recordings = [accuracy.recorded(card, "held_out") for card in accuracy.recorded_cards()]
    rows = []
    for recording in recordings:
        launches = recording["launches"]
        found = accuracy.accuracy_of(launches)
        likely = sum(accuracy.factor(each) <= LIKELY_ERROR for each in launches.values())
        shares = [f"{count} of {found.launches}" for count in (likely, found.within_factor_of_two)]
        pairs = f"{found.pairs_in_order} of {found.pairs}"
        rows.append([recording["card"], f"{found.median_error:.0%}", *shares, pairs])
    header = ["card", "median error", "within the likely range", "within a factor of two"]
    header.append("pairs in the right order")

    launches = recordings[0]["launches"]
    worst = [
        [name, each["author"], _us(each), f"{each['estimate']:,.1f}", each["bound"]]
        for name, each in sorted(launches.items(), key=lambda item: -accuracy.factor(item[1]))[:6]
    ]
    columns = ["launch", "from", "measured µs", "estimated µs", "estimated to be bound by"]
    between = f"These are the worst cases. {_origin(recordings[0])}"
    return "\n\n".join([_table(header, rows), between, _table(columns, worst)])


def profile_counts():
    recording = counts.format_of("H100", "held_out").recorded()
    rows = [
        [name, f"{median(errors):.1%}", f"{sum(each <= 0.1 for each in errors)} of {len(errors)}"]
        for name, errors in counts.errors(recording["launches"]).items()
    ]
    return f"{_origin(recording)}\n\n{_table(['count', 'median error', 'within 10%'], rows)}"


def renewed(page):
    def filled(place):
        return f"<!-- figures: {place[1]} -->\n\n{globals()[place[1]]()}\n\n<!-- end -->"

    return _PLACE.sub(filled, page.read_text("utf-8"))


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(renewed(page), encoding="utf-8")
