"""Rewrites the list of native operators in docs/operators.md from the tables of rules in frontend/aten/."""

import argparse
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "operators.md"
START, END = "<!-- Written by scripts/document_operators.py. -->\n", "<!-- End of the written part. -->\n"


def listing():
    rows, total = [], 0
    for source in sorted((ROOT / "frontend" / "aten").glob("*.c")):
        table = re.search(r"^const bl_aten_rule bl_\w+_rules\[\] = \{$(.*?)^\};", source.read_text(), re.M | re.S)
        if table is None:
            continue
        names = sorted(set(re.findall(r'(?:^|,) +(?:\w+\(\s*|\{(?:\.name = )?)"(\w+)"', table[1], re.M)))
        rows.append(f"| {source.stem} | {', '.join(f'`{name}`' for name in names)} |\n")
        total += len(names)
    return f"\nThere are rules for {total} operators.\n\n| topic | operators |\n|---|---|\n{''.join(rows)}\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the page is stale, and write nothing")
    options = parser.parse_args()
    old = PAGE.read_text()
    new = old[: old.index(START)] + START + listing() + old[old.index(END) :]
    if options.check and new != old:
        sys.exit("docs/operators.md is stale: run scripts/document_operators.py")
    if new != old:
        PAGE.write_text(new)


if __name__ == "__main__":
    main()
