"""Definitions that no other check could see, so that silence about them is not taken for a pass."""

from __future__ import annotations

import re
from collections.abc import Iterator

from workbench.messages import tr
from workbench.source.files import is_header
from workbench.source.hit import Place, Remark
from workbench.source.operators import Tree


def search(tree: Tree) -> Iterator[Remark]:
    read = {operator.opdef.place.file for operator in tree.operators}
    for file in tree.files.all:
        unread = file.path.stem.endswith("_def") and not is_header(file) and file not in read
        if unread and (macro := re.search(r"^[ \t]*(\w*OP_?(?:DEF|ADD)\w*)\s*\(", file.code, re.M)):
            name = file.path.stem.removesuffix("_def").title().replace("_", "")
            message = tr(
                "cannot tell what {macro} declares: the file has no OpDef class, and macros are not expanded",
                macro=macro[1],
            )
            yield Remark("cannot tell", name, Place(file, macro.start(1)), message, tr("check its preprocessed text"))
