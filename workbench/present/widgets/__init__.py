"""Interactive views for JupyterLab. Each also has a static picture, which `workbench export` shows in its place."""
