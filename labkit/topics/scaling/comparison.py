"""What each format costs, and how much of the weights it keeps."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from labkit.results import Device
from labkit.topics import escha
from labkit.topics.scaling import kernels
from labkit.topics.scaling.formats import FORMATS
from labkit.views.picture import Picture, table


@dataclass(frozen=True)
class Score:
    """Errors are mean squares, over the mean square of the unquantised values."""

    code_bits: int
    bits: float  # a weight, with every scale
    weight_error: float
    output_error: float  # with the activations in the form that the kernel needs
    device: Device


def _error(got: np.ndarray, wanted: np.ndarray) -> float:
    return float(np.mean((got - wanted) ** 2) / np.mean(wanted**2))


def _block_scaled(weights: np.ndarray, x: np.ndarray, name: str, clip: bool = False) -> Score:
    a, b = (kernels.quantize(each, name, clip=clip) for each in (weights, x))
    seen, output = kernels.read_back(a), kernels.multiply(a, b)
    errors = _error(seen.values, weights), _error(output.values, weights @ x.T)
    return Score(a.format.bits, a.bits_a_weight, *errors, output.run.device)


def _trellis(weights: np.ndarray, x: np.ndarray, bits: int) -> Score:
    layer = escha.quantize(weights.T, bits)
    # Its two vectors of scales are counted at 16 bits, so they must be no more exact than that.
    scale_in, scale_out = (s.astype(np.float16) for s in (layer.scale_in, layer.scale_out))
    layer = replace(layer, scale_in=scale_in, scale_out=scale_out)
    stored = 8 * (layer.code.nbytes + scale_in.nbytes + scale_out.nbytes)
    seen, output = (layer.run(each, backend="emulator") for each in (np.eye(layer.inputs), x))
    errors = _error(seen.values, weights.T), _error(output.values, x @ weights.T)
    return Score(bits, stored / weights.size, *errors, output.run.device)


def compare(
    weights: np.ndarray, x: np.ndarray, escha_bits: Iterable[int] = (4, 8)
) -> dict[str, Score]:
    """Weights [outputs, inputs] in each format, read back through its own GEMM and used on x."""
    weights, x = np.asarray(weights, np.float64), np.asarray(x, np.float64)
    if not (weights.any() and x.any()):
        raise ValueError("a relative error needs weights and activations that are not all zero")
    scores = {}
    for name, form in FORMATS.items():
        scores[name] = _block_scaled(weights, x, name)
        if not form.has_tensor_scale:
            scores[f"{name}, clipped"] = _block_scaled(weights, x, name, clip=True)
    return scores | {f"escha {bits}": _trellis(weights, x, bits) for bits in escha_bits}


def origin(scores: dict[str, Score]) -> str:
    return "Run on: " + " and ".join(dict.fromkeys(str(each.device) for each in scores.values()))


def draw_scores(scores: dict[str, Score]) -> Picture:
    header = ["format", "code bits", "bits with scales", "weight error", "output error"]
    rows: list[list[object]] = [
        [name, s.code_bits, f"{s.bits:.3f}", f"{s.weight_error:.5f}", f"{s.output_error:.5f}"]
        for name, s in scores.items()
    ]
    return Picture("Relative squared errors", table(header, rows), origin=origin(scores))
