"""A backward kernel does not run its softmax again. It loads the log-sum-exp that the forward pass saved."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.edits.address import addresses
from workbench.edits.context import Edit, EditContext
from workbench.edits.value import conversions
from workbench.formula.match import matches, pattern
from workbench.formula.parse import expression
from workbench.formula.tree import call, variable
from workbench.messages import later, tr

_SOFTMAX = "exp(s - top) / total"
_BASES = [
    ("saved / log(2)", later("{subject} is in base 2, and is used with exp")),
    ("saved * log(2)", later("{subject} is natural, and is used with exp2")),
]


def saved_log_sum_exp(context: EditContext) -> Iterator[Edit]:
    for node in context.nodes:
        for found in matches(pattern(_SOFTMAX), node):
            s, top, total = (found.parts[variable(name)] for name in ("s", "top", "total"))
            saved = call("add", top, call("log", total))
            inner = context.of(call("exp", call("subtract", s, saved)))
            inner.focus = {saved}
            inner.names[saved] = tr("the saved log-sum-exp")
            slips = [*addresses.common_operand_maps(inner), *addresses.other_operand_maps(inner)]
            slips += [edit for edit in conversions.inserted(inner) if not edit.sound]
            slips += [
                inner.edit(saved, expression(form, saved=saved), 6.5, "wrong formula", words) for form, words in _BASES
            ]
            for slip in slips:
                yield context.edit_all({node: slip.tree}, slip.cost + 2, slip.mechanism, slip.summary)
