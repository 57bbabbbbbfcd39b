"""Draws the README's picture from a run: `python -m tools.front_picture`."""

import re

from labkit.support.paths import ROOT
from labkit.topics import tmem
from labkit.views.picture import STYLE

PATH = ROOT / "docs" / "tmem_map.svg"


def svg():
    probe = tmem.probe("16x256b", repeat=2, check=True)
    body = tmem.draw_map(probe.stores, look_up="thread 5").body
    size = re.search(r'width="\d+" height="\d+" viewBox="[^"]*"', body)[0]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="labkit" {size}>{STYLE}'
        f'<rect width="100%" height="100%" fill="white"/><g class="body">{body}</g></svg>\n'
    )


if __name__ == "__main__":
    PATH.write_text(svg(), encoding="utf-8")
