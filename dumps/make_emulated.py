"""Write the demonstration cases as case folders: python dumps/make_emulated.py [FOLDER]"""

import argparse
import shutil
from pathlib import Path

import workbench as wb
from workbench import demo

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent)
    folder = parser.parse_args().folder
    for case in demo.cases():
        if (folder / case.name / "case.json").is_file():
            shutil.rmtree(folder / case.name)
        print(wb.save(case, folder / case.name))
