"""The explorer of every form of load."""

from dataclasses import replace
from typing import Any

from labkit.topics.tmem import forms
from labkit.topics.tmem.look_up import settings_for
from labkit.topics.tmem.maps import SHAPES
from labkit.topics.tmem.pictures import draw_map
from labkit.views import Explorer
from labkit.views.picture import Picture

_ADJACENT = "adjacent"


def _columns(half_offset: int | str) -> int | None:
    return None if half_offset == _ADJACENT else int(half_offset)


def explore(
    shape: str = "16x256b",
    repeat: int = 1,
    packed: bool = False,
    warp: int = 0,
    look_up: str = "",
    lane_offset: int = 0,
    half_offset: int | str = _ADJACENT,
) -> Picture:
    lane_map = forms.load_map(shape, repeat, packed, warp, lane_offset, _columns(half_offset))
    picture = draw_map(lane_map, look_up)
    if shape == forms.SPLIT_SHAPE or half_offset == _ADJACENT:
        return picture
    unused = f"The half offset {half_offset} is not used: only {forms.SPLIT_SHAPE} has one."
    return replace(picture, note=f"{picture.note}\n{unused}")


def _fit_to_look_up(half_offset: int | str, **values: Any) -> dict[str, int]:
    return settings_for(half_offset=_columns(half_offset), **values)


def _fit_to_shape(shape: str, repeat: int, lane_offset: int, **_: Any) -> dict[str, int]:
    return {
        "repeat": min(repeat, forms.repeats_of(shape)[-1]),
        "lane_offset": min(lane_offset, forms.lane_offsets_of(shape)[-1]),
    }


def explorer() -> Explorer:
    controls = Explorer(
        explore,
        shape=SHAPES,
        repeat=forms.ALL_REPEATS,
        packed=False,
        warp=range(forms.WARPS),
        lane_offset=forms.LANE_OFFSETS,
        half_offset=(_ADJACENT, *forms.HALF_OFFSETS),
        look_up="thread 5",
    )
    return controls.steered_by("look_up", _fit_to_look_up).steered_by("shape", _fit_to_shape)
