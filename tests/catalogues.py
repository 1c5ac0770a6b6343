"""Bring workbench/locale/zh up to date with the source's templates: `make translations`.

A template is filed once, under the first package that uses it, and keeps its translation if it moves.
"""

import ast
from pathlib import Path

from babel.messages import Catalog
from babel.messages.pofile import read_po, write_po

import workbench
from workbench.edits.mechanisms import MECHANISMS
from workbench.messages import CATALOGUES

ROOT = Path(workbench.__file__).parent
TEMPLATES = {"tr": 1, "later": 1, "tr_count": 2}  # how many of the first arguments are templates
# The library's own header has a date, which would change every file each time.
HEADER = r"""# Simplified Chinese, translated by a model. `make translations` adds and removes entries.
msgid ""
msgstr ""
"Language: zh_CN\n"
"Content-Type: text/plain; charset=utf-8\n"
"Plural-Forms: nplurals=1; plural=0;\n"

"""


def templates():
    """Each template, or pair of singular and plural, with the files that use it."""
    found = {name: ["edits/mechanisms.py"] for name in MECHANISMS}
    for path in sorted(ROOT.rglob("*.py")):
        calls = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Call)]
        for call in sorted(calls, key=lambda call: (call.lineno, call.col_offset)):
            arguments = call.args[: TEMPLATES.get(getattr(call.func, "id", None), 0)]
            if arguments and all(isinstance(argument, ast.Constant) for argument in arguments):
                texts = tuple(argument.value for argument in arguments)
                found.setdefault(texts if len(texts) > 1 else texts[0], []).append(path.relative_to(ROOT).as_posix())
    found.pop("", None)  # gettext keeps the empty text for its header
    return found


def translations(folder=CATALOGUES / "zh"):
    """The text of each entry that has one."""
    found = {}
    for path in sorted(folder.glob("*.po")):
        with path.open("rb") as file:
            entries = [entry for entry in read_po(file) if entry.id and not entry.fuzzy]
        found |= {entry.id: entry.string[0] if entry.pluralizable else entry.string for entry in entries}
    return {template: text for template, text in found.items() if text}


def update(folder=CATALOGUES / "zh"):
    """Gives the number of entries without a translation in each file."""
    known = translations(folder)
    packages = {}
    for template, files in templates().items():
        package = files[0].split("/")[0] if "/" in files[0] else "workbench"
        packages.setdefault(package, {})[template] = files
    for path in folder.glob("*.po"):
        path.unlink()
    for package, entries in packages.items():
        catalogue = Catalog("zh_CN")
        for template, files in entries.items():
            text = known.get(template, "")
            catalogue.add(template, [text] if isinstance(template, tuple) else text, [(file, None) for file in files])
        with (folder / f"{package}.po").open("wb") as file:
            file.write(HEADER.encode())
            write_po(file, catalogue, width=0, omit_header=True)
    return {package: len(entries.keys() - known.keys()) for package, entries in packages.items()}


if __name__ == "__main__":
    for package, count in update().items():
        print(f"{package}.po: {count} to translate")
