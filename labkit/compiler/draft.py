"""The user's files as they are being edited between two passes of the compiler."""


class Draft:
    """Edits wait for `apply`, so that the places in the last pass's errors stay right till then."""

    def __init__(self, files: dict[str, str]) -> None:
        self.files = dict(files)
        self.prelude: list[str] = []  # lines to compile ahead of the source
        self.has_changes = False
        self._edits: dict[str, set[tuple[int, int, str]]] = {file: set() for file in files}

    def replace(self, file: str, start: int, end: int, text: str) -> bool:
        """Returns whether this is a new edit, as `prepend` does."""
        is_new = (start, end, text) not in self._edits[file] and self.files[file][start:end] != text
        self._edits[file].add((start, end, text))
        self.has_changes |= is_new
        return is_new

    def prepend(self, line: str) -> bool:
        is_new = line not in self.prelude
        if is_new:
            self.prelude.append(line)
        self.has_changes |= is_new
        return is_new

    def is_replaced(self, file: str, position: int) -> bool:
        return any(start <= position < end for start, end, _ in self._edits[file])

    def apply(self) -> bool:
        """Make the edits, but for those inside another. Returns whether anything has changed."""
        for file, text in self.files.items():
            pieces, position = [], 0
            for start, end, new in sorted(self._edits[file], key=lambda edit: (edit[0], -edit[1])):
                if start >= position:
                    pieces += [text[position:start], new]
                    position = end
            self.files[file] = "".join(pieces) + text[position:]
            self._edits[file].clear()
        changed, self.has_changes = self.has_changes, False
        return changed
