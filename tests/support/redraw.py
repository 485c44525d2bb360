"""Reproduces a draw from a published lottery with the code in docs/panel.md."""

import re

from tests.support.paths import ROOT_DIRECTORY

_PAGE = (ROOT_DIRECTORY / "docs" / "panel.md").read_text(encoding="utf-8")
_NAMESPACE = {}
for _code in re.findall(r"^```python\n(.*?)^```", _PAGE, re.DOTALL | re.MULTILINE):
    if "def re" in _code:
        exec(_code, _NAMESPACE)


def redraw_panel(path, seed):
    return _NAMESPACE["redraw_panel"](path, seed)


def redraw_division(path, seed):
    return _NAMESPACE["redraw_division"](path, seed)
