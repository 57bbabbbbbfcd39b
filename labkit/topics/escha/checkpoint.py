"""One layer of a safetensors checkpoint, in EschaLabs' naming or exllamav3's."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from labkit.core.options import whole_number
from labkit.support.words import counted
from labkit.topics.escha.codec import CODEBOOKS, HASHES, bits_per_weight, matrix_shape
from labkit.topics.escha.layer import Linear

_CODE_NAMES = ("escha_code", "trellis")
_LISTED = 20
_FLOATS, _INTEGERS = ("F16", "BF16", "F32", "F64"), ("I32", "U32", "I64")
_DTYPES: dict[str, tuple[str, ...]] = dict.fromkeys(
    (*_CODE_NAMES, "su", "sv"), ("I16", "U16")
)  # all others hold floats
_DTYPES |= dict.fromkeys(("escha_config", "mcg", "mul1"), _INTEGERS)


def _files_by_key(path: Path) -> dict[str, list[Path]]:
    """Only headers are read. In a folder of shards, a layer's tensors can be in several."""
    if not path.exists():  # in full, because a notebook's paths start from its own folder
        raise FileNotFoundError(f"there is no file or folder {path.absolute()}")
    files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
    if not files:
        raise FileNotFoundError(f"{path} has no .safetensors file")
    keys: dict[str, list[Path]] = defaultdict(list)
    for file in files:
        try:
            with safe_open(file, "np") as tensors:
                for key in tensors.keys():  # noqa: SIM118  (it is no dict)
                    keys[key].append(file)
        except SafetensorError as error:
            raise ValueError(f"{file} is not a whole safetensors file: {error}") from None
    return dict(keys)


def _layers(keys: Iterable[str]) -> list[str]:
    parts = (key.rpartition(".") for key in keys)
    return sorted(prefix for prefix, _, name in parts if name in _CODE_NAMES)


def list_layers(path: str | Path) -> list[str]:
    """The prefix of every trellis-coded layer in a file, or in a folder of shards."""
    return _layers(_files_by_key(Path(path).expanduser()))


@dataclass(frozen=True)
class _Tensors:
    files: dict[str, list[Path]]  # by key
    prefix: str
    expert: int | None

    def __contains__(self, name: str) -> bool:
        return self._key(name) is not None

    def _key(self, name: str) -> str | None:
        """A scale that experts share is stored once, with no expert's number in its key."""
        keys = [f"{self.prefix}.{name}".removeprefix(".")]
        if name in ("suh", "svh"):
            keys.append(f"{self.prefix}.shared_{name}")
            if parts := re.fullmatch(r"(.*experts)(?:\.\d+)?\.(.+)", self.prefix):
                group, projection = parts.groups()
                keys += [f"{group}.{projection}.shared_{name}", f"{group}.shared_{name}"]
                keys.append(f"{group}.shared_h.{projection}.{name}")
        return next((key for key in keys if key in self.files), None)

    def find(self, name: str, dimensions: int = 1) -> np.ndarray | None:
        if not (key := self._key(name)):
            return None
        first, *others = (self._read(file, key, name, dimensions) for file in self.files[key])
        if any(each.tobytes() != first.tobytes() or each.shape != first.shape for each in others):
            files = " and ".join(file.name for file in self.files[key])
            raise ValueError(f"{files} each have a different {key}. Keep one model in a folder")
        return first

    def _read(self, file: Path, key: str, name: str, dimensions: int) -> np.ndarray:
        """A tensor with one dimension too many has one entry for each expert, or one for all."""
        with safe_open(file, "np") as tensors:
            stored, wanted = tensors.get_slice(key), _DTYPES.get(name, _FLOATS)
            if stored.get_dtype() not in wanted:
                raise ValueError(f"its {name} is {stored.get_dtype()}, not {' or '.join(wanted)}")
            shape = stored.get_shape()
            if len(shape) != dimensions + 1:
                if self.expert is not None and name in _CODE_NAMES:
                    raise ValueError(f"it has no experts, but expert is {self.expert}")
                return tensors.get_tensor(key)
            expert = 0 if shape[0] == 1 and name not in _CODE_NAMES else self.expert
            if expert is None or expert >= shape[0]:
                raise ValueError(
                    f"it has {counted(shape[0], 'expert')}: "
                    f"choose one with expert=0 to {shape[0] - 1}"
                )
            return stored[expert : expert + 1][0]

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
    tensors = _Tensors(keys, prefix, None if expert is None else whole_number("expert", expert))
    try:
        if "escha_code" in tensors:
            layer = _escha_layer(tensors, bool(bias))
        else:
            layer = _exllama_layer(tensors, "bias" in tensors if bias is None else bias)
    except (ValueError, TypeError) as error:
        raise ValueError(f"layer {prefix!r} of {path}: {error}") from None
    which = repr(prefix) if expert is None else f"{prefix!r}, expert {expert},"
    return replace(layer, source=f"{which} of {Path(path).name}")


def _escha_layer(tensors: _Tensors, with_bias: bool) -> Linear:
    code = tensors.get("escha_code", 3)
    bits, padded = bits_per_weight(code), list(matrix_shape(code))
    # [window, bits, 2, codebook, inputs, outputs]; an MoE's adds the experts and the padded sizes.
    header = tensors.find("escha_config")
    config: list[Any] = [16, bits, 2, 1, *padded] if header is None else header.tolist()
    sizes = config[4:6] if len(config) == 6 else config[5:7]
    if len(config) not in (6, 9) or config[:2] != [16, bits] or config[-2:] != padded:
        raise ValueError(f"escha_config {config} does not describe a code of shape {code.shape}")
    if config[3] not in range(len(CODEBOOKS)):
        raise ValueError(f"escha_config names codebook {config[3]}, which does not exist")

    def padded_like(name: str, size: int, whole: int, fill: float) -> np.ndarray | None:
        """An MoE stores some vectors at the model's own size."""
        vector = tensors.find(name)
        if vector is not None and vector.shape not in ((size,), (whole,)):
            raise ValueError(f"{name} is {vector.shape}, but that side of the layer has {size}")
        return (
            None
            if vector is None
            else np.pad(vector.astype(np.float32), (0, whole - len(vector)), constant_values=fill)
        )

    def scale(side: str, size: int, whole: int) -> np.ndarray:
        coarse = tensors.get(f"escha_r{side}").astype(np.float32)
        fine = padded_like(f"escha_s_{side}", size, whole, 1)
        if fine is None or fine.shape != coarse.shape:  # `Linear` says what is wrong with a shape
            return coarse
        return coarse * fine

    bias_name = "escha_bias" if "escha_bias" in tensors else "bias"
    if with_bias and bias_name not in tensors:
        raise ValueError("it has no bias")
    return Linear(
        code,
        scale("in", sizes[0], padded[0]),
        scale("out", sizes[1], padded[1]),
        sizes[0],
        sizes[1],
        CODEBOOKS[config[3]],
        padded_like(bias_name, sizes[1], padded[1], 0) if with_bias else None,
    )


def _exllama_layer(tensors: _Tensors, with_bias: bool) -> Linear:
    def scale(name: str) -> np.ndarray:
        if f"{name}h" in tensors or name not in tensors:
            return tensors.get(f"{name}h").astype(np.float32)
        signs = np.unpackbits(tensors.get(name).view(np.uint8), bitorder="little")  # old files
        return 1 - 2 * signs.astype(np.float32)

    markers = [name for name in ("mcg", "mul1") if name in tensors]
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
        may_be_padded=True,
    )
