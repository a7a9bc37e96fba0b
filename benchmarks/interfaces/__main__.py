"""Time every public call and command, cold and warm, with its peak memory."""

import argparse
import re
from pathlib import Path

from benchmarks.interfaces.cases import list_cases
from benchmarks.interfaces.runner import run_cases
from benchmarks.interfaces.summary import print_summary

parser = argparse.ArgumentParser("python -m benchmarks.interfaces", description=__doc__)
parser.add_argument("--out", type=Path, default="results/interfaces.csv", help="cases that have a row here are skipped")
parser.add_argument(
    "--only",
    type=re.compile,
    default="",
    metavar="REGEX",
    help="run the cases that match, named call/law/operator/size",
)
parser.add_argument("--cross", action="store_true", help="every pair of a law and an operator, at every size")
parser.add_argument("--once", action="store_true", help="one pair of a law and an operator for each call and size")
parser.add_argument("--cpu-time", action="store_true", help="report CPU time, which other processes affect less")
parser.add_argument("--jobs", type=int, help="run this many cases at once, each pinned to one core")
parser.add_argument("--timeout", type=float, default=400, help="seconds for one call; a command gets three times that")
parser.add_argument("--summary", action="store_true", help="only summarize the existing rows")
options = parser.parse_args()
if not options.summary:
    selected = [case for case in list_cases(options.cross) if options.only.search("/".join(map(str, case)))]
    if options.once:
        selected = list({(case.call, case.size): case for case in reversed(selected)}.values())[::-1]
    if not selected:
        parser.error(f"--only={options.only.pattern!r} matches no case. Example: posterior/laplace/fourier/10000x64.")
    run_cases(selected, options.out, options.jobs, options.timeout, options.cpu_time)
print_summary(options.out)
