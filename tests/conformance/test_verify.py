"""`labkit verify`, with the H100's recording standing in for a GPU, so that it can be spoiled."""

from dataclasses import replace

import numpy as np
import pytest

from labkit import gpu
from labkit.cli import main, verify
from labkit.results import Device
from tools.record_conformance import recorded


@pytest.fixture
def card(monkeypatch):
    """`card(case)` returns the results that the stand-in will give."""
    monkeypatch.setattr(gpu, "device", lambda: Device("a stand-in", "sm_90a", False))
    monkeypatch.setattr(gpu, "driver_version", lambda: "0")

    def install(case):
        results, emulated = recorded(case)[0], verify.CASES[case](backend="emulator")
        outcomes = {"gpu": replace(emulated, results=results), "emulator": emulated}
        stand_in = replace(verify.CASES[case], run=lambda arch, backend: outcomes[backend])
        monkeypatch.setitem(verify.CASES, case, stand_in)
        return results

    return install


def test_it_names_each_thread_and_register_that_differs(card, capsys, tmp_path):
    results = card("shuffles")["shuffles"]
    assert main(["verify", "shuffles", "tcgen05_maps", "--report", str(tmp_path / "all.txt")]) == 0
    assert "it needs sm_100f" in capsys.readouterr().out
    results[2, 130:150] ^= np.uint64(1)
    assert main(["verify", "shuffles", "--report", str(tmp_path / "all.txt")]) == 1
    shown, whole = capsys.readouterr().out, (tmp_path / "all.txt").read_text()
    assert "block 1, thread 2, register 2" in shown and f"GPU {results[2, 130]:#x}," in shown
    assert (shown.count("register 2"), whole.count("register 2")) == (8, 20)


@pytest.mark.parametrize(("ulps", "status"), [(0, 0), (1, 1)])
def test_not_even_an_approximation_may_differ_in_its_last_bit(card, capsys, ulps, status):
    card("approximate_functions"), card("approximate_others")
    card("approximate")["rcp.approx.f32"][20] += ulps  # of 1.0
    assert main(["verify", "approximate"]) == status
    assert ("thread 20, register d, from 0x3f800000" in capsys.readouterr().out) == bool(ulps)


def test_comparing_nothing_is_not_a_pass(card, monkeypatch, capsys):
    assert main(["verify", "tcgen05"]) == 1
    monkeypatch.setattr(gpu, "device", lambda: None)
    assert main(["verify"]) == 1 and "Nothing was compared" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["verify", "absent"])
    assert "there are: integer" in capsys.readouterr().err


def test_what_a_case_prints_stays_out_of_the_report(monkeypatch, capsys):
    emulate = verify.CASES["printing"]
    stand_in = replace(emulate, run=lambda arch, backend: emulate(backend="emulator"))
    monkeypatch.setitem(verify.CASES, "printing", stand_in)
    assert verify.check("printing", "sm_90a")[0] == "agrees" and not capsys.readouterr().out


def test_an_older_gpu_skips_what_it_lacks():
    assert verify.check("bulk_copies", "sm_80")[:2] == ("not run", "it needs sm_90")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*Advisory. '.multicast")  # ptxas: it is slow on sm_120
@pytest.mark.parametrize("name", verify.CASES)
def test_a_case_runs_on_the_oldest_and_the_newest_chip_that_it_claims(name):
    chips = "sm_75 sm_80 sm_89 sm_90a sm_100a sm_103a sm_110a sm_121a sm_120a".split()
    claimed = list(filter(verify.CASES[name].runs_on, chips))
    for arch in {claimed[0], claimed[-1]} - {"sm_90a"}:  # test_conformance.py has that one
        assert verify.CASES[name](arch=arch, check=True).run.device.arch == arch


@pytest.mark.gpu
def test_the_card_agrees():
    assert main(["verify", "integer", "wgmma_f16"]) == 0
