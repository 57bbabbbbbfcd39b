"""Markdown whose TeX becomes MathML, which a browser draws with no script."""

from html import escape

from nbconvert.filters.markdown_mistune import IPythonRenderer


def _mathml(tex: str, display: str) -> str:
    from latex2mathml.converter import convert  # it reads a large table of symbols

    try:
        return convert(tex, display=display)
    except Exception:  # its errors have no common class, and one typo must not lose the page
        return f'<code title="This TeX could not be read">{escape(tex)}</code>'


class FormulaRenderer(IPythonRenderer):
    def inline_math(self, body: str) -> str:
        return _mathml(body, "inline")

    def block_math(self, body: str) -> str:
        return _mathml(body, "block")

    def latex_environment(self, name: str, body: str) -> str:
        return _mathml(rf"\begin{{{name}}}{body}\end{{{name}}}", "block")
