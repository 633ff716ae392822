"""Print a seeded sample of a table's groups as JSONL, for a trial on part of a data set."""

import argparse
import json
import random
from pathlib import Path

from spectral_trust.tables.records import read_records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("column", help="the column that names each row's group")
    parser.add_argument("groups", type=int, help="how many groups to keep")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rows = [r.cells for r in read_records(args.table, [args.column]) if not r.error]
    groups = sorted({str(row[args.column]) for row in rows})
    kept = set(random.Random(args.seed).sample(groups, args.groups))
    for row in rows:
        if str(row[args.column]) in kept:
            print(json.dumps(row))


if __name__ == "__main__":
    main()
