import json

import pytest

from labkit import gpu
from labkit.cli import main
from labkit.support.paths import ROOT
from labkit.topics import probes
from labkit.topics.probes import exercises, speed
from labkit.views import check_answer
from labkit.views.picture import BadInput

TEXT = speed.RECORDINGS["H100"].read_text("utf-8")


def changed(**fields):
    return json.dumps(json.loads(TEXT) | fields)


@pytest.mark.parametrize("card", ["H100", "H200"])
def test_a_recording_reaches_the_published_figures(card):
    """The latencies are a GH200's, by index. The rates are NVIDIA's for compute capability 9.0."""
    recording = speed.recorded(card)
    assert card in recording["card"]
    assert all("tcgen05" in name for name in recording["skipped"])
    published = {"L1": 40, "L2": 281, "DRAM": 690}
    assert speed.levels(recording, by="index") == pytest.approx(published, rel=0.15)
    wgmma = speed.series(recording, "wgmma rate")
    for name, peak in {"tf32": 2048, "bf16": 4096, "e4m3": 8192, "s8": 8192}.items():
        assert 0.9 * peak < wgmma[f"{name}, A in shared"][256] <= peak
    cycles = speed.series(recording, "independent")
    for name, peak in {"fma.rn.f32": 128, "mad.lo.u32": 64, "popc.b32": 16}.items():
        assert 0.95 * peak < 32 * 32 / cycles[name][32] <= peak


def test_two_runs_on_the_h100_agree():
    first, second = speed.recorded(), speed.read(ROOT / "tests/data/probes/h100_again.json")
    assert first != second and first["tables"].keys() == second["tables"].keys()
    for table, all_series in first["tables"].items():
        for name, points in all_series.items():
            assert second["tables"][table][name] == pytest.approx(points, rel=0.03), (table, name)


def test_a_card_that_was_not_recorded_is_refused():
    with pytest.raises(BadInput, match="H100 and H200, and not 'B200'"):
        speed.recorded("B200")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TEXT[:500], "line"),
        ("", "Expecting value"),
        ("[]", "the file is missing, or is not a JSON object"),
        ("[" * 100_000, "recursion"),
        (" " * 2**20 + TEXT, "over the limit"),
        (changed(format_version=3), "format_version is 3"),
        (changed(card=None), "'card' is missing"),
        (changed(tables={"mine": {}}), "unknown table 'mine'"),
        (changed(tables={"latency": {"shared": []}}), "'latency' of 'shared' is missing"),
        (changed(tables={"latency": {"shared": {}}}), "is empty"),
        (changed(tables={"latency": {"shared": {"1": "9"}}}), "has '9' at '1'"),
        (changed(tables={"latency": {"shared": {"1": float("nan")}}}), "has nan"),
        (changed(tables={"latency": {"shared": {"x": 9}}}), "has 9 at 'x'"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_damaged_recording_is_refused_with_the_cause(text, cause, tmp_path):
    (tmp_path / "mine.json").write_text(text)
    with pytest.raises(BadInput, match=f"mine.json cannot be read as a recording: .*{cause}"):
        speed.read(tmp_path / "mine.json")


def test_a_missing_file_and_another_benchmarks_are_refused(tmp_path):
    from labkit.topics import qk

    for path, cause in (tmp_path / "absent.json", "No such file"), (qk.speed.RECORDING, "'tables'"):
        with pytest.raises(BadInput, match=cause):
            speed.read(path)


def test_a_readers_recording_is_drawn_beside_ours_whatever_it_lacks(tmp_path):
    tables = {"latency": {"global, by pointer": {"16384": 41, "1048576": 333}}}
    text = changed(card="<b>$\\my$ card", tables=tables)
    (tmp_path / "mine.json").write_text(text, "utf-8-sig")
    cards = [speed.recorded(), speed.read(tmp_path / "mine.json")]
    chart = probes.plot_latency(cards)
    assert [41, 333] in [list(line.get_ydata()) for line in chart.axes[0].lines]
    assert chart._repr_mimebundle_()["image/png"]
    for plot in (probes.plot_tensor_cores, probes.plot_tma):
        assert len(plot(cards).legends[0].texts) == 2
    html = probes.draw_table(cards, "latency", " POINTER")._repr_html_()
    assert "&lt;b&gt;$\\my$ card" in html and "<td>333</td>" in html and "not measured" in html
    assert "None of these cards" in probes.draw_table(cards, "TMEM rate").note
    with pytest.raises(BadInput, match=r"not among the measured instructions: add\.u32"):
        probes.plot_warps(cards, "fma")


def test_without_a_gpu_the_command_shows_the_recording_and_writes_nothing(
    monkeypatch, capsys, tmp_path
):
    monkeypatch.setattr(gpu, "device", lambda: None)
    assert main(["bench", "hardware", "--record", str(tmp_path / "mine.json")]) == 1
    output = capsys.readouterr()
    assert output.out.startswith("Recorded on NVIDIA H100") and "has no tcgen05" in output.out
    assert "Nothing was measured" in output.err and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("is_right", "answer", "told"),
    [
        (exercises.keeps_the_reciprocal, "rcp.approx.ftz.f32 x, x", "removed the chain"),
        (exercises.keeps_the_reciprocal, "fma.rn.f32", "no reciprocal in each copy"),
        (exercises.keeps_the_reciprocal, ["rcp"], "give PTX in quotes"),
        (exercises.is_the_cost_of_stride_24, 24, "fewer words than 24"),
        (exercises.is_the_cost_of_stride_24, 4, "more words than 4"),
        (exercises.is_the_cost_of_stride_24, "8", "must be a whole number"),
        (exercises.keeps_dram_busy, 128, "128 bytes every"),
        (exercises.keeps_dram_busy, "8 KiB", "give a number of bytes"),
    ],
)
def test_a_wrong_answer_is_told_why(is_right, answer, told, capsys):
    check_answer(answer, is_right, hint="")
    said = capsys.readouterr().out
    assert said.startswith("Not quite") and told in said and "Error" not in said


@pytest.mark.slow
def test_without_a_gpu_a_cost_comes_from_the_recordings(monkeypatch):
    monkeypatch.setattr(probes.Stopwatch, "on_gpu", False)
    picture = probes.draw_cost("fma.rn.f32")
    assert "H100 80GB HBM3, the latency is 4.0 cycles" in picture.note and "FFMA" in picture.body
    assert picture.origin.startswith("Recorded on NVIDIA H100")
    assert "own choice of operands" in probes.draw_cost("fma.rn.f32 x, a, b, x").note
    absent = probes.draw_cost("mul.rn.f64").note
    assert "do not include it" in absent and "cycles" not in absent
    assert "merged" in probes.draw_cost("add.u32 x, x, a").note


def test_the_tables_open_on_latency_and_throughput_under_their_own_names():
    explorer = probes.table_explorer([speed.recorded()])
    assert "<th>latency, H100 80GB HBM3</th><th>throughput, H100" in explorer.picture.body
    assert "<td>popc.b32</td><td>17.0</td><td>16.0</td>" in explorer.picture.body
    assert len(explorer.controls["figures"].options) == 1 + len(speed.TABLES)
