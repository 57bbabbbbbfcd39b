"""The transpose's bank conflicts, as its rows are padded."""

from labkit.topics.clinic.cases import CASES
from labkit.views.banks import draw_banks
from labkit.views.explorer import Explorer
from labkit.views.picture import Picture


def bank_explorer() -> Explorer:
    widths = (32, 33, 34, 36, 48)
    patients = {n: CASES["column_conflicts"].edited("[32][32]", f"[32][{n}]") for n in widths}
    runs = {width: patient.examine(trace=True).run for width, patient in patients.items()}

    def draw(row_length: int) -> Picture:
        return draw_banks(runs[row_length])

    return Explorer(draw, row_length=widths)
