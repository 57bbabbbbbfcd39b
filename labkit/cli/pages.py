"""An executed notebook as a page that needs no kernel and no network."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nbconvert import HTMLExporter

_WIDGET = "application/vnd.jupyter.widget-view+json"
# nbconvert's own page loads scripts from other hosts, for widgets, formulas and diagrams.
_TEMPLATE = """{% extends "lab/index.html.j2" %}
{% block html_head_js %}{% endblock %}
{% block html_head_js_mathjax %}{% endblock %}
{% block html_head_js_mermaidjs %}{% endblock %}"""


def write_page(notebook: Any, path: Path, siblings: Sequence[str]) -> None:
    """Controls are left out, and their pictures stay. Links to `siblings` go to their pages.

    It edits `notebook` to do that.
    """
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [each for each in cell.outputs if _WIDGET not in each.get("data", ())]
        else:
            for name in siblings:
                cell.source = cell.source.replace(f"]({name}.ipynb", f"]({name}.html")
    exporter = HTMLExporter(raw_template=_TEMPLATE)
    page, _ = exporter.from_notebook_node(notebook, {"metadata": {"name": path.stem}})
    path.write_text(page, encoding="utf-8")
