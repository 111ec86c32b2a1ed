"""The command line of a benchmark that has several parts."""

import argparse


def run_parts(parts, description):
    """Call the parts that are named, or else all, with the seed."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(by_name))
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    for name in given.parts or by_name:
        by_name[name](given.seed)
