import json

from labkit.support.paths import ROOT


def rows(file, table):
    """(inputs, fields) for each row of a table that the original selectors produced."""
    text = (ROOT / "tests/data/muh" / file).read_text(encoding="utf-8")
    data = json.loads(text)["tables"][table]
    return [
        (dict(zip(data["inputs"], given, strict=True)), dict(zip(data["fields"], got, strict=True)))
        for given, got in data["rows"]
    ]
