"""Matplotlib figures for a cell to return."""

import io
from base64 import b64encode
from html import escape
from typing import Any

from matplotlib.figure import Figure
from matplotlib.text import Text

from labkit.views.picture import SMALLEST_TEXT, STYLE

_PIXELS_AN_INCH, _POINTS_AN_INCH = 96, 72
_SHARPNESS = 1.5  # for screens with more dots than CSS pixels


class Chart(Figure):
    """It is drawn dark on white, and `STYLE` swaps dark and light on a dark page, keeping hues."""

    def narrowest(self) -> float:
        """The width in pixels at which its smallest text can just be read."""
        sizes = [float(text.get_fontsize()) for text in self.findobj(Text) if text.get_text()]
        return self.get_figwidth() * _POINTS_AN_INCH * SMALLEST_TEXT / min(sizes, default=10)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        file = io.BytesIO()
        self.savefig(file, format="png", dpi=_SHARPNESS * _PIXELS_AN_INCH)
        png = b64encode(file.getvalue()).decode()
        titles = filter(None, [self.get_suptitle(), *(axes.get_title() for axes in self.axes)])
        image = (
            f'<img src="data:image/png;base64,{png}" alt="{escape(" ".join(["Chart.", *titles]))}" '
            f'width="{self.get_figwidth() * _PIXELS_AN_INCH:.0f}" '
            f'style="min-width: {self.narrowest():.1f}px">'
        )
        html = f'{STYLE}<div class="labkit"><div class="chart">{image}</div></div>'
        return {"text/html": html, "image/png": png}


def new_figure(
    rows: int, columns: int, size: tuple[float, float], **sharing: Any
) -> tuple[Figure, Any]:
    """`size` is in inches. Up to 10 inches fit a 1280-pixel window, with text of 10 points."""
    figure = Chart(figsize=size, facecolor="white", layout="constrained")
    return figure, figure.subplots(rows, columns, **sharing)
