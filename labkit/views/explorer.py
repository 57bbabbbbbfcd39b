"""A widget: a row of controls over the picture that a plain function draws from their values."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import ipywidgets
from IPython.display import DisplayHandle, display

from labkit.views.picture import STYLE, BadInput, Picture


class Explorer(ipywidgets.Box):
    """`Explorer(draw, shape=["a", "b"], packed=False, text="")`: a menu, a check box, a text box.

    `step=slice(0, 9)` is a slider from 0 to 8. It and a menu start at the function's default. Any
    exception but `BadInput` is a bug, and is raised.
    """

    def __init__(
        self,
        draw: Callable[..., Picture],
        **controls: Sequence[Any] | bool | str | slice,
    ) -> None:
        defaults = inspect.signature(draw).parameters
        self.controls = {
            name: _control(name, spec, defaults[name].default) for name, spec in controls.items()
        }
        super().__init__(list(self.controls.values()), layout={"flex_flow": "row wrap"})
        self._draw = draw
        self._output = DisplayHandle()
        self._steering: dict[str, Callable[..., Mapping[str, Any]]] = {}
        self._is_steering = False
        self.picture = self._redraw()
        for name, control in self.controls.items():
            control.observe(lambda _, name=name: self._update(name), "value")

    def steered_by(self, name: str, settings: Callable[..., Mapping[str, Any]]) -> "Explorer":
        """When the control `name` changes, `settings(**values)` gives other controls their values.

        So a look-up can choose the warp that it needs, and the controls still show what is drawn.
        """
        self._steering[name] = settings
        return self

    def _values(self) -> dict[str, Any]:
        return {name: control.value for name, control in self.controls.items()}

    def _redraw(self) -> Picture:
        try:
            return self._draw(**self._values())
        except BadInput as refusal:
            return Picture("That cannot be drawn", note=str(refusal))

    def _steer(self, changed: str) -> None:
        self._is_steering = True
        try:
            with suppress(BadInput):  # drawing raises it again, and shows it
                for name, value in self._steering[changed](**self._values()).items():
                    self.controls[name].value = value
        finally:
            self._is_steering = False

    def _update(self, changed: str) -> None:
        if self._is_steering:
            return
        if changed in self._steering:
            self._steer(changed)
        self.picture = self._redraw()
        self._output.update(self._shown(), raw=True)

    def _shown(self) -> dict[str, str]:
        return {"text/html": self.picture.unstyled_html(), "text/plain": repr(self.picture)}

    def _ipython_display_(self) -> None:
        # The style stays put, because to replace one makes the browser restyle the whole page.
        display({"text/html": STYLE}, raw=True)
        display(self._repr_mimebundle_() | {"text/plain": "(controls)"}, raw=True)
        # An ordinary output, not part of the widget, so that a saved notebook keeps it.
        self._output.display(self._shown(), raw=True)


def _control(name: str, spec: Sequence[Any] | bool | str | slice, default: Any) -> Any:
    common = {
        "description": name.replace("_", " "),
        "style": {"description_width": "initial"},
        "layout": {"width": "auto", "margin": "2px 14px 2px 0"},
    }
    if isinstance(spec, bool):
        return ipywidgets.Checkbox(spec, **common)
    if isinstance(spec, str):
        return ipywidgets.Text(spec, continuous_update=False, **common)
    options = list(range(spec.start, spec.stop) if isinstance(spec, slice) else spec)
    value = default if default in options else options[0]
    if isinstance(spec, slice):
        wide = common | {"layout": {"width": "600px"}}
        return ipywidgets.SelectionSlider(options=options, value=value, **wide)
    return ipywidgets.Dropdown(options=options, value=value, **common)
