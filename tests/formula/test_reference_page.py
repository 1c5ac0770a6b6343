"""docs/formulas.md names everything, and its examples print what they say."""

import re
import subprocess
import sys
from pathlib import Path

from workbench.formula import catalogue
from workbench.formula.language import FUNCTIONS, MACROS
from workbench.formula.primitives.elementwise import CONVERSIONS

PAGE = (Path(__file__).parents[2] / "docs/formulas.md").read_text(encoding="utf-8")


def cells(heading, column):
    """One column of the tables under a heading."""
    section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
    return [re.split(r"(?<!\\)\|", line)[1:][column] for line in section.splitlines() if line.startswith("| ")][1:]


def functions_in(texts):
    """The names in code spans that are called or listed. An argument's name does not count."""
    spans = " ".join(re.findall(r"`([^`]+)`", " ".join(texts)))
    return set(re.findall(r"\w+", re.sub(r"\([^)]*\)", " ", spans)))


def test_every_function_has_its_place_in_a_table():
    names = {*FUNCTIONS, *(signature.partition("(")[0] for signature in MACROS)} - CONVERSIONS.keys()
    listed = functions_in(cells("Functions", 1) + cells("How defects are written", 0))
    in_rules = {name for name in ("index", "length") if f"`{name}()`" in PAGE}
    called_in_prose = set(re.findall(r"^`(\w+)\(", PAGE, re.MULTILINE))
    assert names - listed - in_rules - called_in_prose == {"windows", "subscript", "round_decimals"}  # the parser's own


def test_the_catalogue_lists_exactly_its_operators():
    listed = {name.strip() for cell in cells("The operator catalogue", 1) for name in cell.split(",")}
    assert listed == {operator.name for operator in catalogue.OPERATORS}


def test_the_examples_print_their_comments():
    code = "".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == re.findall(r"# (.*)", code)
