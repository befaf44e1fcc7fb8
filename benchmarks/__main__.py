"""python -m benchmarks [PART ...] --data DIR"""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

# These can ask a sample of their requests.
BACKTESTS = ["live_history", "sessions", "product_pages", "rolling"]
PARTS = [
    "future",
    "one_list",
    *BACKTESTS,
    "dirty_logs",
    "trials",
    "studies",
    "dashboard",
    "operations",
    "growth",
    "large",
    "catalogues",
    "forecasts",
    "candidates",
    "peers",
    "serving",
    "published",
    "ranges",
    "quality",
    "adaptive",
    "tradeoffs",
    "verdicts",
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Run it on an idle machine.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    parser.add_argument("--data", type=Path, required=True, help="holds a folder for each data set")
    parser.add_argument("--requests", type=int, help=f"in {', '.join(BACKTESTS)}, ask only this many")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no part {', '.join(sorted(unknown))}. Choose from {', '.join(PARTS)}.")
    for part in arguments.parts or PARTS:
        options = {"n_requests": arguments.requests} if part in BACKTESTS else {}
        with tempfile.TemporaryDirectory() as work:
            tables = import_module(f"benchmarks.{part}").run(arguments.data.absolute(), Path(work), **options)
        print(f"## {part}\n\n{tables}\n", flush=True)


if __name__ == "__main__":
    main()
