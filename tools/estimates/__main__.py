"""Checks the profiler against a GPU: `python -m tools.estimates STEP SET [MORE.py]`.

The steps `time` and `count` need a GPU, and record each launch's time and ncu's counts under that
card's name. The step `estimate` needs none, and adds the profiler's figures to each card's recording.
MORE.py has functions `fitted()` and `held_out()`, for kernels that are not in this repository.
Recorded launches that are not run keep their figures.
"""

import argparse
import json
import runpy

import labkit
from labkit import gpu
from labkit.recordings.cards import RECORDINGS
from labkit.support.paths import ROOT
from labkit.topics.tuning import accuracy
from tools.estimates import counts, fitted, held_out, measure

SETS = {"fitted": fitted, "held_out": held_out}


def profile_of(launch, card):
    args = launch.arrange(*launch.arrays())
    geometry = launch.grid, launch.block, args, launch.shared_mem
    return labkit.profile(launch.kernel(), *geometry, card=card, backend="emulator")


def _update(form, heading, name, figures):
    """Changes one launch's figures. The file has a line for each launch."""
    recording = form.recorded() if form.shipped.exists() else {"launches": {}}
    launches = recording.pop("launches")
    launches.setdefault(name, {}).update(figures)
    rows = ",\n".join(f"{json.dumps(name)}: {json.dumps(row)}" for name, row in launches.items())
    start = json.dumps(recording | heading | {"command": form.command}).removesuffix("}")
    form.shipped.write_text(f'{start}, "launches": {{\n{rows}\n}}}}\n', encoding="utf-8")


def _record_times(form, launches):
    heading = form.heading()
    for launch in launches:
        about = {"job": launch.job, "author": launch.author}
        _update(form, heading, launch.name, about | {"us": measure.microseconds(launch)})


def _record_counts(form, launches, arguments):
    heading = form.heading()
    by_ncu = measure.counted_by_ncu(["-m", __package__, "under-ncu", *arguments])
    for launch, figures in zip(launches, by_ncu, strict=True):
        _update(form, heading, launch.name, {"ncu": figures})


def _record_estimates(card, which, launches):
    times, counted = accuracy.format_of(card, which), counts.format_of(card, which)
    for launch in launches if times.shipped.exists() else ():
        profile = profile_of(launch, card)
        estimate = {"estimate": round(profile.seconds * 1e6, 2), "bound": profile.bound}
        _update(times, {}, launch.name, estimate)
        if counted.shipped.exists():
            _update(counted, {}, launch.name, {"labkit": counts.of_profile(profile)})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=("time", "count", "estimate", "under-ncu"))
    parser.add_argument("set", choices=SETS)
    parser.add_argument("more", nargs="*")
    parser.add_argument("--part", default="1/1", help="2/8 takes every eighth, from the second on")
    options = parser.parse_args()
    launches = SETS[options.set].launches()
    for path in options.more:
        launches += runpy.run_path(path)[options.set]()
    part, parts = map(int, options.part.split("/"))
    launches = launches[part - 1 :: parts]

    if options.step == "estimate":
        for card in RECORDINGS:
            _record_estimates(card, options.set, launches)
        accuracy.plot_accuracy(accuracy.recorded_cards()[0]).savefig(ROOT / "docs/estimates.png")
    elif options.step == "under-ncu":
        measure.run_under_ncu(launches)
    elif not (device := gpu.device()):
        parser.error(f"that step needs a GPU, but {gpu.why_absent()}")
    else:
        card = device.name.removeprefix("NVIDIA ").split()[0]
        if options.step == "time":
            _record_times(accuracy.format_of(card, options.set), launches)
        else:
            arguments = [options.set, *options.more, "--part", options.part]
            _record_counts(counts.format_of(card, options.set), launches, arguments)


if __name__ == "__main__":
    main()
