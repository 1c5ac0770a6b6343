"""docs/formulas.md names everything, and its examples print what they say."""

import re
import subprocess
import sys
from pathlib import Path

from workbench.formula import catalogue
from workbench.formula.elementwise import CONVERSIONS
from workbench.formula.language import FUNCTIONS, MACROS

PAGE = (Path(__file__).parents[2] / "docs/formulas.md").read_text(encoding="utf-8")


def test_every_function_and_operator_is_named():
    names = {*FUNCTIONS, *(signature.partition("(")[0] for signature in MACROS)} - CONVERSIONS.keys()
    names |= {operator.name for operator in catalogue.OPERATORS}
    assert names - set(re.findall(r"\w+", PAGE)) == {"windows", "subscript", "round_decimals"}  # the parser's own


def test_the_examples_print_their_comments():
    code = "".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == re.findall(r"# (.*)", code)
