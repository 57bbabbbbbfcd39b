"""One layer of a safetensors checkpoint, in EschaLabs' naming or exllamav3's."""

import difflib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from labkit.core.options import whole_number
from labkit.support.words import counted
from labkit.topics.escha.codec import CODEBOOKS, HASHES, bits_per_weight, matrix_shape
from labkit.topics.escha.layer import Linear

_CODE_NAMES = ("escha_code", "trellis")
_LISTED = 20


def _files_by_key(path: Path) -> dict[str, Path]:
    """Only headers are read. In a folder of shards, a layer's tensors can be in several."""
    if not path.exists():  # in full, because a notebook's paths start from its own folder
        raise FileNotFoundError(f"there is no file or folder {path.absolute()}")
    files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
    if not files:
        raise FileNotFoundError(f"{path} has no .safetensors file")
    keys: dict[str, Path] = {}
    for file in files:
        try:
            with safe_open(file, "np") as tensors:
                keys |= dict.fromkeys(tensors.keys(), file)
        except SafetensorError as error:
            raise ValueError(f"{file} is not a whole safetensors file: {error}") from None
    return keys


def _layers(keys: dict[str, Path]) -> list[str]:
    parts = (key.rpartition(".") for key in keys)
    return sorted(prefix for prefix, _, name in parts if name in _CODE_NAMES)


def list_layers(path: str | Path) -> list[str]:
    """The prefix of every trellis-coded layer in a file, or in a folder of shards."""
    return _layers(_files_by_key(Path(path).expanduser()))


@dataclass(frozen=True)
class _Tensors:
    files: dict[str, Path]  # by the name after the prefix
    prefix: str
    expert: int | None

    def find(self, name: str, dimensions: int = 1) -> np.ndarray | None:
        """A tensor with one dimension too many has one entry for each expert."""
        if name not in self.files:
            return None
        key = f"{self.prefix}.{name}".removeprefix(".")
        with safe_open(self.files[name], "np") as tensors:
            shape = tensors.get_slice(key).get_shape()
            if len(shape) != dimensions + 1:
                if self.expert is not None and name in _CODE_NAMES:
                    raise ValueError(f"it has no experts, but expert is {self.expert}")
                return tensors.get_tensor(key)
            if self.expert is None or self.expert >= shape[0]:
                raise ValueError(
                    f"it has {counted(shape[0], 'expert')}: "
                    f"choose one with expert=0 to {shape[0] - 1}"
                )
            return tensors.get_slice(key)[self.expert : self.expert + 1][0]

    def get(self, name: str, dimensions: int = 1) -> np.ndarray:
        tensor = self.find(name, dimensions)
        if tensor is None:
            raise ValueError(f"it has no {name}")
        return tensor


def load_linear(
    path: str | Path,
    prefix: str | None = None,
    bias: bool | None = None,
    *,
    expert: int | None = None,
) -> Linear:
    """Read one layer, by default the first. `path` is a file, or a folder of shards.

    By default exllamav3's bias applies and EschaLabs' does not, as in their own runtimes.
    """
    keys = _files_by_key(Path(path).expanduser())
    layers = _layers(keys)
    if prefix is None and not layers:
        raise ValueError(f"{path} is not in this format: no tensor is an escha_code or a trellis")
    prefix = layers[0] if prefix is None else str(prefix).rstrip(".")
    if prefix not in layers:
        nearest = sorted(difflib.get_close_matches(prefix, layers, _LISTED, cutoff=0))
        more = f", and {len(layers) - _LISTED} more (see list_layers)" * (len(layers) > _LISTED)
        raise KeyError(
            f"{path} has no layer {prefix!r}. It has: {', '.join(nearest) or 'none'}{more}"
        )
    own = {key.rpartition(".")[2]: f for key, f in keys.items() if key.rpartition(".")[0] == prefix}
    tensors = _Tensors(own, prefix, None if expert is None else whole_number("expert", expert))
    try:
        if "escha_code" in own:
            layer = _escha_layer(tensors, bool(bias))
        else:
            layer = _exllama_layer(tensors, "bias" in own if bias is None else bias)
    except (ValueError, TypeError) as error:
        raise ValueError(f"layer {prefix!r} of {path}: {error}") from None
    which = repr(prefix) if expert is None else f"{prefix!r}, expert {expert},"
    return replace(layer, source=f"{which} of {Path(path).name}")


def _escha_layer(tensors: _Tensors, with_bias: bool) -> Linear:
    code = tensors.get("escha_code", 3)
    bits, padded = bits_per_weight(code), list(matrix_shape(code))
    # [window, bits, 2, codebook, inputs, outputs]; an MoE's adds the experts and the padded sizes.
    header = tensors.find("escha_config")
    config = [16, bits, 2, 1, *padded] if header is None else header.tolist()
    sizes = config[4:6] if len(config) == 6 else config[5:7]
    if len(config) not in (6, 9) or config[:2] != [16, bits] or config[-2:] != padded:
        raise ValueError(f"escha_config {config} does not describe a code of shape {code.shape}")
    if config[3] not in range(len(CODEBOOKS)):
        raise ValueError(f"escha_config names codebook {config[3]}, which does not exist")

    def scale(coarse_name: str, fine_name: str) -> np.ndarray:
        coarse, fine = tensors.get(coarse_name).astype(np.float32), tensors.find(fine_name)
        if fine is not None and fine.shape != coarse.shape:
            raise ValueError(f"{fine_name} is {fine.shape}, but {coarse_name} is {coarse.shape}")
        return coarse if fine is None else coarse * fine

    return Linear(
        code,
        scale("escha_rin", "escha_s_in"),
        scale("escha_rout", "escha_s_out"),
        sizes[0],
        sizes[1],
        CODEBOOKS[config[3]],
        tensors.get("bias") if with_bias else None,
    )


def _exllama_layer(tensors: _Tensors, with_bias: bool) -> Linear:
    def scale(name: str) -> np.ndarray:
        if f"{name}h" in tensors.files or name not in tensors.files:
            return tensors.get(f"{name}h").astype(np.float32)
        signs = np.unpackbits(tensors.get(name).view(np.uint8), bitorder="little")  # old files
        return 1 - 2 * signs.astype(np.float32)

    markers = [name for name in ("mcg", "mul1") if name in tensors.files]
    if len(markers) > 1:
        raise ValueError("it is marked as both mcg and mul1")
    for name in markers:
        if (multiplier := int(tensors.get(name).item()) % 2**32) != HASHES[name][0]:
            raise ValueError(f"its {name} multiplier {multiplier:#x} is not the standard one")
    code = tensors.get("trellis", 3)
    inputs, outputs = matrix_shape(code)
    return Linear(
        code,
        scale("su"),
        scale("sv"),
        inputs,
        outputs,
        markers[0] if markers else "3inst",
        tensors.get("bias") if with_bias else None,
    )
