import re

import pytest

from labkit.views import grids
from labkit.views.charts import new_figure


def corners(*columns):
    shown = [grids.Grid("", "row", range(2), "column", range(n), cell_width=10) for n in columns]
    found = re.findall(r'class="blank" x="(\d+)" y="(\d+)"', grids.draw(*shown))
    return [(int(x), int(y)) for x, y in found]


def test_a_grid_that_would_not_fit_the_window_goes_below():
    first, second, third = corners(30, 30, 30)
    assert first[1] == second[1] < third[1] and first[0] == third[0] < second[0]
    assert corners(200) == [first]


@pytest.mark.parametrize(("points", "narrowest"), [(8, 396), (10, 316.8)])
def test_a_chart_shrinks_only_until_its_smallest_text_is_11_pixels(points, narrowest):
    figure, axes = new_figure(1, 1, (4, 1))
    axes.set_title('a "<title>"', fontsize=points)
    html = figure._repr_mimebundle_()["text/html"]
    assert f"min-width: {narrowest:.1f}px" in html and "a &quot;&lt;title&gt;&quot;" in html
