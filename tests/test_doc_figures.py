"""Each GPU figure in the README and the docs is worked out again from the shipped recordings."""

import json
import re
from collections import Counter
from statistics import geometric_mean

import numpy as np
import pytest

from labkit.support.paths import ROOT

README, BENCHMARKS, EMULATOR = (
    (ROOT / name).read_text("utf-8")
    for name in ("README.md", "docs/benchmarks.md", "docs/emulator.md")
)
ESCHA, MUH, RMA, QK, CLUSTERS, HARDWARE = (
    json.loads((ROOT / f"labkit/topics/{topic}/data/h100_speed.json").read_text("utf-8"))
    for topic in ("escha", "muh", "rma", "qk", "clusters", "probes")
)
H200 = json.loads((ROOT / "labkit/topics/probes/data/h200_speed.json").read_text("utf-8"))
H100_AGAIN = json.loads((ROOT / "tests/data/probes/h100_again.json").read_text("utf-8"))
# What no recording holds: ncu's percentages, which are in tables of their own, and these.
NOT_RECORDED = {"escha": {"1.2437", "0.0680", "0.0175", "0.0625", "0.0156"}}


def tables(text):
    """Each table's rows, the header first."""
    return [
        [[cell.strip() for cell in line.split("|")[1:-1]] for line in [head, *lines]]
        for head, _, *lines in map(str.splitlines, re.findall(r"(?m)(?:^\|.*\n)+", text))
    ]


def us(time):
    return f"{time['us']:,.1f}"


def ratio(peer, ours):
    return f"{peer['us'] / ours['us']:.2f}x"


def spread(times):
    """The bound that a page gives, in half percents."""
    return f"under {np.ceil(200 * max(time['spread'] / time['us'] for time in times)) / 2:g}%"


def over_exllamav3(codebook, *rows):
    cells = [c for c in ESCHA["cells"] if c["codebook"] == codebook and c["rows"] in rows]
    return [cell["exllamav3"]["us"] / cell["labkit"]["us"] for cell in cells]


def best_scope(layout):
    return min(layout["scopes"].values(), key=lambda time: time["us"])


def escha_figures():
    cells, ceilings = ESCHA["cells"], ESCHA["ceilings"]
    means = [
        [
            f"`{codebook}`",
            *(
                f"{geometric_mean(ratios):.2f}x ({min(ratios):.2f}x)"
                for ratios in (over_exllamav3(codebook, *rows) for rows in ([1], [1, 8, 16], [64]))
            ),
        ]
        for codebook in ("mcg", "mul1")
    ]
    layers = [
        [
            *"{inputs} x {outputs},`{codebook}`,{bits}".format(**four[0]).split(","),
            *(f"{us(cell['labkit'])} / {us(cell['exllamav3'])}" for cell in four),
            us(four[-1]["cublas"]),
        ]
        for four in (cells[n : n + 4] for n in range(0, len(cells), 4))
    ]
    steps = [[name, us(step)] for name, step in ESCHA["steps"].items()]
    rates = [[ceilings["bytes_per_second"] * 8 / bits for bits in (2, 3)]]
    for way in ("SHARED_SHIFTS", "UNSUMMED"):
        rates.append([ceilings["weights_per_second"][bits][way] for bits in "23"])
    slower = [(c["inputs"], c["rows"]) for c in cells if c["cublas"]["us"] < c["labkit"]["us"]]
    assert set(slower) == {(4096, 64)}
    ours, theirs = (
        f"{max(cell[who]['error'] for cell in cells):.1e}".replace("-0", "-")
        for who in ("labkit", "exllamav3")
    )
    return [means, layers, steps, [[f"{rate / 1e12:.1f}" for rate in row] for row in rates]], [
        f"largest relative error is {ours}. exllamav3's is {theirs}",
        f"exllamav3 {ESCHA['exllamav3']} in the same run",
        f"spread is {spread(c['labkit'] for c in cells)}",
        f"cuBLAS is faster than labkit in {len(slower)} cases, all at 4096 x 4096 with M = 64",
        f"{ceilings['bytes_per_second'] / 1e12:.2f} TB/s",
    ]


def muh_figures():
    shapes, peers, times = [], [], []
    for name, sweep in MUH["algorithms"].items():
        ours, cells = sweep["labkit"], {(t, i): time for t, i, time in sweep["cells"] if time}
        picks = (f"{cells[tuple(sweep['picks'][who])]:.1f}" for who in ("muh", "CUB"))
        share = sweep["bytes"] / ours["us"] * 1e6 / MUH["ceiling"]
        shapes.append(
            ["{}x{}".format(*min(cells, key=cells.get)), us(ours), *picks, f"{share:.0%}"]
        )
        peers += [
            [name, peer, us(time), ratio(time, ours)] for peer, time in sweep["peers"].items()
        ]
        times += [ours, *sweep["peers"].values()]
    levels = [
        [f"`{name}`", us(time)] for name, time in MUH["algorithms"]["reduce"]["levels"].items()
    ]
    return [shapes, peers, levels], [
        f"spreads are {spread(times)}",
        f"{MUH['ceiling'] / 1e12:.2f} TB/s",
    ]


def rma_figures():
    layouts = RMA["layouts"].values()
    times = [[*each["scopes"].values(), each["torch"]] for each in layouts]
    rates = [
        [
            ratio(each["torch"], best_scope(each)),
            f"{best_scope(each)['bytes_per_second'] / 1e9:,.0f}",
            f"{best_scope(each)['messages_per_second'] / 1e6:.1f}",
        ]
        for each in layouts
    ]
    quieted = [
        [scope, f"{each['quieted_us']:.1f}", f"{each['one_tile_us']:.1f}"]
        for scope, each in RMA["layouts"]["Contiguous"]["scopes"].items()
    ]
    bound = spread(time for row in times for time in row)
    return [[[*map(us, row)] for row in times], rates, quieted], [f"spreads are {bound}"]


def qk_figures():
    rows, lost = [], []
    for each in QK["shapes"]:
        (batch, queries, keys, head), ours, peer = each["shape"], each["labkit"], each["cublas"]
        moved = batch * (2 * (queries + keys) * head + 4 * queries * keys)  # bf16 in, float32 out
        share = moved / ours["us"] * 1e6 / QK["ceiling"]
        name = " x ".join(map(str, each["shape"]))
        rows.append([name, us(ours), us(peer), ratio(peer, ours), f"{share:.0%}"])
        if by_tiles := each.get("by_tiles"):
            lost.append(by_tiles["2"]["us"] / min(time["us"] for time in by_tiles.values()) - 1)
    steps = [[name, us(time)] for name, time in QK["shapes"][2]["steps"].items()]
    return [rows, steps], [
        f"{QK['ceiling'] / 1e12:.2f} TB/s",
        f"spread is {spread(each['labkit'] for each in QK['shapes'])}",
        f"within {np.ceil(100 * max(lost)):.0f}% of the best",
    ]


def multicast_figures():
    rows = [[*ways.values()] for each in CLUSTERS["shapes"] for ways in each["clusters"].values()]
    bound = spread(time for row in rows for time in row)
    return [[[*map(us, row)] for row in rows]], [f"spreads are {bound}"]


def hardware_figures():
    def shown(*values):
        return [f"{n:,.0f}" if n >= 100 else f"{n:#.3g}" for n in values]

    found = HARDWARE["tables"]
    latency, bandwidth, strides = found["latency"], found["bandwidth"], found["stride"]
    instructions = [
        [f"`{name}`", *shown(found["dependent"][name]["1"], max(32 * int(w) / c for w, c in each.items()))]
        for name, each in found["independent"].items()
    ]  # fmt: skip
    memories = [
        [name, *shown(latency[name]["1024"]), "", "", *shown(bandwidth[name]["1"])]
        for name in ("shared", "a neighbour's shared")
    ]
    levels = ("L1", 2**14, 40), ("L2", 2**23, 281), ("DRAM", 3 * 2**26, 690)
    for card, which, prefix in (found, levels, ""), (H200["tables"], levels[1:], "the H200's "):
        for name, size, published in which:
            cycles = (
                card["latency"][f"global, by {way}"][str(size)] for way in ("pointer", "index")
            )
            rate = min(card["bandwidth"][name].values())
            memories.append([prefix + name, *shown(*cycles), str(published), *shown(rate)])
    spaced = [[n, *shown(strides["shared"][n], strides["global"][n])] for n in strides["shared"]]

    def both(unit, is_shown=lambda name, point: True):
        return [
            shown(cycles, found[f"{unit} rate"][name][point])
            for name, points in found[f"{unit} latency"].items()
            for point, cycles in points.items()
            if is_shown(name, point)
        ]

    wgmmas = both(
        "wgmma", lambda name, n: n in ("32", "64", "256") and re.search("bf16|shared", name)
    )
    apart = [
        abs(H100_AGAIN["tables"][table][name][point] / value - 1)
        for table, each in found.items()
        for name, points in each.items()
        for point, value in points.items()
    ]
    best = max(found["wgmma rate"]["bf16, A in registers"].values())
    return [instructions, memories, spaced, both("mma.sync") + wgmmas, both("TMA")], [
        f"at {found['clock']['while reading DRAM']['132']:.2f} GHz",
        f"all {len(apart)} figures to within {np.ceil(1000 * max(apart)) / 10}%",
        f"reaches {best / 4096:.1%}",
    ]


@pytest.mark.parametrize(
    ("heading", "recording", "figures"),
    [
        ("escha", ESCHA, escha_figures),
        ("muh", MUH, muh_figures),
        ("Tile RMA", RMA, rma_figures),
        ("QK", QK, qk_figures),
        ("Multicast", CLUSTERS, multicast_figures),
        ("The hardware", HARDWARE, hardware_figures),
    ],
    ids=["escha", "muh", "rma", "qk", "clusters", "hardware"],
)
def test_a_section_of_the_benchmarks_has_its_recordings_figures(heading, recording, figures):
    section = BENCHMARKS.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    wanted, phrases = figures()
    shown = [rows for _, *rows in tables(section.partition("\n### Under ncu")[0])]
    for rows, expected in zip(shown, wanted, strict=True):
        assert [row[-len(expected[0]) :] for row in rows] == expected  # labels may come first

    prose = " ".join(re.sub(r"(?m)^\|.*", "", section).split())
    for phrase in [*phrases, "{card} with driver {driver}".format(**recording)]:
        assert phrase in prose
        prose = prose.replace(phrase, "")
    others = re.findall(r"(?<![\d.])\d+\.\d+(?!\.?\d)|\d+(?:%| µs)", prose)
    assert set(others) == NOT_RECORDED.get(heading, set()), "a figure is held to nothing"


def test_the_readmes_gpu_rows_are_the_recordings():
    (table,) = (each for each in tables(README) if "speed-up" in each[0])
    sums = (MUH["algorithms"][name] for name in ("reduce", "scan"))
    puts = (RMA["layouts"][name] for name in ("Contiguous", "RowMajor"))
    assert [speed_up for _, _, speed_up, machine in table if machine == "H100"] == [
        min(ratio(each["cublas"], each["labkit"]) for each in QK["shapes"]),
        *(f"{geometric_mean(over_exllamav3(name, 1, 8, 16)):.2f}x" for name in ("mul1", "mcg")),
        *(ratio(each["peers"]["CUB 3.5.0"], each["labkit"]) for each in sums),
        *(ratio(each["torch"], best_scope(each)) for each in puts),
    ]


def test_the_emulators_page_counts_what_the_gpu_did():
    with np.load(ROOT / "tests/conformance/h100.npz") as recording:
        cases = json.loads(str(recording["about"]))["input_digests"]
    assert f"{len(cases)} cases agree" in " ".join(EMULATOR.split())

    path = ROOT / "labkit/topics/clinic/data/symptoms.json"
    cases = json.loads(path.read_text("utf-8"))["cases"]
    del cases["column_conflicts"]  # only slow, so the table of mistakes leaves it out
    symptoms = " ".join(case["faulty"]["symptom"] for case in cases.values())
    ((_, *rows),) = (each for each in tables(EMULATOR) if "wrong launches of 100" in each[0])
    shown = re.findall(r"\d+", " ".join(row[1] for row in rows))
    assert Counter(shown) == Counter(re.findall(r"wrong in (\d+) of 100", symptoms))
    assert Counter(row[3] for row in rows) == Counter(c["tool"] or "none" for c in cases.values())
