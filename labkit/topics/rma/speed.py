"""`labkit bench rma`: tiles put into another process's heap, beside torch's strided copy."""

from dataclasses import replace
from pathlib import Path

from labkit.recordings.formats import Format, Measurements
from labkit.topics import measuring
from labkit.topics.measuring import Report, microseconds, speed_up, with_spread
from labkit.topics.rma.cases import Case
from labkit.topics.rma.heap import Heap
from labkit.topics.rma.rates import Rates, time_torch, time_transfer
from labkit.topics.rma.tester import LAYOUTS
from labkit.topics.rma.transfers import SCOPES

RECORDING = Path(__file__).with_name("data") / "h100_speed.json"
TILES = 8192
LATENCY_ROUNDS = 20
CASES = {
    **{
        name: Case(source_strides=each, to_strides=each, tiles=TILES)
        for name, each in LAYOUTS.items()
    },
    "Transpose": Case(to_strides=LAYOUTS["ColumnMajor"], tiles=TILES),
}


def measure() -> Measurements:
    measurements = FORMAT.heading()
    with Heap(size=4 * max(case.length for case in CASES.values()), backend="gpu") as heap:
        measurements["where"] = repr(heap)
        measurements["layouts"] = {name: _layout(heap, case) for name, case in CASES.items()}
    return measurements


def _layout(heap: Heap, case: Case) -> Measurements:
    scopes = {}
    for scope in SCOPES:
        scoped = replace(case, scope=scope)
        one_tile = time_transfer(heap, scoped, tiles=1, rounds=LATENCY_ROUNDS)
        scopes[scope] = _figures(time_transfer(heap, scoped)) | {
            "quieted_us": microseconds(time_transfer(heap, scoped, rounds=1).timing)["us"],
            "one_tile_us": round(one_tile.latency * 1e6, 2),
        }
    torch = _figures(time_torch(heap, case)) if measuring.has_torch() else None
    return {"strides": [case.source_strides, case.to_strides], "scopes": scopes, "torch": torch}


def _figures(rates: Rates) -> Measurements:
    return microseconds(rates.timing) | {
        "messages_per_second": round(rates.message_rate),
        "bytes_per_second": round(rates.bandwidth),
    }


def table(measurements: Measurements) -> str:
    report = Report(
        measurements,
        f"The heap was {measurements['where']}.",
        f"Each launch puts {TILES:,} tiles of 64 by 64 float32.",
        "With one GPU, this measures its own memory, and not a link between GPUs.",
        measuring.SPREAD_NOTE,
    )
    rows = [
        ["", "", "", "million", "", "speed-up", "µs with", "µs for"],
        ["layout", "scope", "µs (spread)", "tiles/s", "GB/s", "on torch", "a quiet", "one tile"],
    ]
    for name, layout in measurements["layouts"].items():
        torch = layout["torch"]
        for scope, each in layout["scopes"].items():
            latencies = f"{each['quieted_us']:.1f}", f"{each['one_tile_us']:.1f}"
            rows.append([name, scope, *_rates(each), speed_up(each, torch), *latencies])
        rows.append([name, "torch", *(_rates(torch) if torch else ["torch is not installed"])])
    report.add_table("", rows)
    return str(report)


def _rates(figures: Measurements) -> list[str]:
    tiles, gigabytes = figures["messages_per_second"] / 1e6, figures["bytes_per_second"] / 1e9
    return [with_spread(figures), f"{tiles:.1f}", f"{gigabytes:.0f}"]


FORMAT = Format("labkit bench rma", RECORDING, {"layouts": dict, "where": str}, check=table)
recorded, read = FORMAT.recorded, FORMAT.read
