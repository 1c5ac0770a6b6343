"""Interactive views for JupyterLab. Each also has a static picture, which `workbench export` shows in its place."""

import functools
from importlib.resources import files

PICTURE = "text/vnd.workbench.picture"  # marks the output that holds a view's latest picture


@functools.cache
def widget_style() -> str:
    return files(__package__).joinpath("widgets.css").read_text(encoding="utf-8")
