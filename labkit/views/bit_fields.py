"""A word, bit by bit, with its fields named."""

from collections.abc import Mapping, Sequence
from html import escape

from labkit.hardware.descriptors import Field
from labkit.views.grids import label, svg
from labkit.views.picture import PALETTE, table

_BIT, _ROW, _PER_ROW = 25, 70, 32


def draw(word: int, bits: int, fields: Sequence[Field], meanings: Mapping[str, str]) -> str:
    """The bits from high to low, 32 to a row, and then a table of the fields."""

    def corner(bit: int) -> tuple[int, int]:
        row, column = divmod(bits - 1 - bit, _PER_ROW)
        return 14 + column * _BIT, 14 + row * _ROW

    def box(bit: int, fill: str, tip: str) -> str:
        x, y = corner(bit)
        return (
            f'<rect x="{x}" y="{y}" width="{_BIT - 1}" height="20" fill="{fill}">'
            f"<title>{escape(tip)}</title></rect>"
            f'<text x="{x + _BIT / 2}" y="{y + 14}" style="font-size:13px">{word >> bit & 1}</text>'
        )

    parts = [label(corner(b)[0] + _BIT / 2, corner(b)[1] - 3, b, "middle") for b in range(bits)]
    spare = set(range(bits))
    for number, field in enumerate(fields):
        own = range(field.low, field.low + field.width)
        spare -= set(own)
        tip = f"{field.name} = {field.read(word)}: {meanings[field.name]}"
        boxes = "".join(box(bit, PALETTE[number % len(PALETTE)], tip) for bit in own)
        (left, y), width = corner(own[-1]), field.width * _BIT - 1
        drop = 35 + 11 * (number % 2) * (field.width < 3)  # so that narrow fields' names fit
        parts += [
            f'<g class="cell">{boxes}</g>',
            f'<path d="M{left + 1} {y + 21}v3h{width - 2}v-3" fill="none" stroke="currentColor"/>',
            label(left + width / 2, y + drop, field.name, "middle"),
        ]
    parts += [f'<g class="cell">{box(bit, "#ddd", "in no field")}</g>' for bit in sorted(spare)]

    def span(field: Field) -> str:
        return f"{field.low}" + (f"-{field.low + field.width - 1}" if field.width > 1 else "")

    rows: list[list[object]] = [[f.name, span(f), f.read(word), meanings[f.name]] for f in fields]
    drawing = svg(_PER_ROW * _BIT + 28, bits // _PER_ROW * _ROW, "".join(parts))
    return drawing + table(["field", "bits", "value", "meaning"], rows)
