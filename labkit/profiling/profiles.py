"""What `profile` returns: one profile, two side by side, or those of a whole program."""

from dataclasses import dataclass

from labkit.profiling.results import ProfileData, amount, duration
from labkit.support.words import aligned
from labkit.views.picture import Picture, table


@dataclass(repr=False)
class Profile(ProfileData):
    def compare(self, other: "Profile") -> "Comparison":
        if not isinstance(other, Profile):
            raise TypeError(
                f"a profile is compared with another profile, not a {type(other).__name__}"
            )
        return Comparison(self, other)

    def _repr_html_(self) -> str:
        from labkit.profiling import pictures  # matplotlib is slow to import

        return pictures.html_of(self)


@dataclass(frozen=True, repr=False)
class Comparison:
    first: Profile
    second: Profile

    @property
    def speed_up(self) -> float | None:
        """The estimate of how many times as fast the second is."""
        before, after = self.first.seconds, self.second.seconds
        return before / after if before and after else None

    def _title(self) -> str:
        if not self.speed_up:
            return "Two profiles"
        return f"By the estimates, the second is {self.speed_up:.2f} times as fast as the first"

    def _rows(self) -> list[list[str]]:
        first, second = _figures(self.first), _figures(self.second)
        header = ["", f"first: {self.first.kernel}", f"second: {self.second.kernel}"]
        return [
            header,
            *([name, first[name], second[name]] for name in first if first[name] or second[name]),
        ]

    def __repr__(self) -> str:
        return f"{self._title()}\n{aligned(self._rows())}"

    def _repr_html_(self) -> str:
        from labkit.profiling import pictures

        return pictures.html_of_pair(self._title(), self._rows(), [self.first, self.second])


def _figures(profile: Profile) -> dict[str, str]:
    counts, fit = profile.counts, profile.occupancy
    estimate = (
        f"{duration(profile.seconds)}, bound by {profile.bound}" if profile.seconds else "none"
    )
    return {
        "estimate": f"{profile.card.name}: {estimate}",
        "measured": duration(profile.measured.median) if profile.measured else "",
        "blocks that ran": f"{profile.blocks_run:,} of {profile.blocks:,}",
        "instructions": amount(counts.instructions),
        "passes in L1 and shared memory": amount(counts.l1_passes),
        "sectors (ideal)": f"{amount(counts.sectors)} ({amount(counts.ideal_sectors)})",
        "bank conflicts": amount(counts.bank_conflicts) if counts.shared_requests else "",
        "bytes at L1, L2 and DRAM": ", ".join(
            amount(each, "B") for each in (counts.l1_bytes, counts.l2_bytes, counts.dram_bytes)
        ),
        "occupancy": f"{fit.fraction:.0%}, with {profile.resources.registers} registers",
    }


class Profiles(list[Profile]):
    """Of several launches, in the order in which they first ran."""

    def __init__(self) -> None:
        super().__init__()
        self.notes: list[str] = []

    def _title(self) -> str:
        if not self:
            return "No launch was profiled."
        if not (estimated := [each for each in self if each.seconds]):
            return f"Counts for the {self[0].card.name}, which has no estimates."
        return f"Estimates for the {estimated[0].card.name}. These are not measurements."

    def _by_kernel(self) -> list[tuple[Profile, int, float]]:
        """Each kernel's costliest profile, its launches and their time, with the longest first."""
        rows = []
        for name in dict.fromkeys(each.kernel for each in self):
            own = [each for each in self if each.kernel == name]
            times = [each.launches * (each.seconds or 0) for each in own]
            rows.append(
                (own[times.index(max(times))], sum(each.launches for each in own), sum(times))
            )
        return sorted(rows, key=lambda row: -row[2])

    def _rows(self) -> list[list[str]]:
        header = "kernel, bound by, launches, estimate in all, instructions, DRAM, occupancy"
        rows = [header.split(", ")]
        for each, launches, seconds in self._by_kernel():
            time = [each.bound or "-", f"{launches:,}", duration(seconds) if seconds else "-"]
            counts = amount(each.counts.instructions), amount(each.counts.dram_bytes, "B")
            rows.append([each.kernel, *time, *counts, f"{each.occupancy.fraction:.0%}"])
        return rows

    def _remarks(self) -> str:
        advice = [
            f"{each.kernel}: {each.advice[0]}" for each, *_ in self._by_kernel() if each.advice
        ]
        notes = dict.fromkeys(f"{each.kernel}: {note}" for each in self for note in each.notes)
        return "\n".join([*advice, *notes, *self.notes])

    def __repr__(self) -> str:
        rows = aligned(self._rows(), left=2) if self else ""
        return "\n".join(filter(None, [self._title(), rows, self._remarks()]))

    def _repr_html_(self) -> str:
        header, *rows = self._rows()
        return Picture(
            self._title(), table(header, [[*row] for row in rows]), self._remarks()
        )._repr_html_()
