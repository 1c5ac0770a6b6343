"""Interactive views for JupyterLab. Each also has a static picture, which `workbench export` shows in its place."""

PICTURE = "text/vnd.workbench.picture"  # the type of the unseen output that holds a view's latest picture, as HTML
