"""Imports point one way, so that each part can be read knowing only those before it."""

import ast
from pathlib import Path

import workbench

LAYERS = [
    "messages", "errors", "files", "python_file",
    "result", "case", "formula", "compare", "check", "rules", "edits", "solve", "readers", "backends",
    "experiments", "source", "campaign", "demo", "examples", "present", "testing", "cli", "__main__",
]  # fmt: skip
SHARED = {"trace": "formula"}  # a reference is recorded as a formula, and a formula can call its reference
ROOT = Path(workbench.__file__).parent


def imported_layers(source):
    """Those of imports inside functions too. A public name stands for the layer that defines it."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports are absolute"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for package, *path in ((prefix + alias.name).split(".") for alias in node.names):
                if package == "workbench" and path:
                    yield workbench._PUBLIC.get(path[0], path[0]).split(".")[0]


def place_of(layer):
    return LAYERS.index(SHARED.get(layer, layer))


def test_every_form_of_import_is_seen():
    source = "import os, workbench.cli\nfrom workbench.case import Case\ndef f():\n from workbench import solve, load"
    assert list(imported_layers(source)) == ["cli", "case", "solve", "readers"]


def test_no_layer_imports_a_later_one():
    upward = [
        f"{path.relative_to(ROOT)} imports {layer}"
        for path in sorted(set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"})
        for layer in imported_layers(path.read_text(encoding="utf-8"))
        if place_of(layer) > place_of(path.relative_to(ROOT).with_suffix("").parts[0])
    ]
    assert not upward
