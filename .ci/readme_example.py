"""Runs the README's Python example on a frame of the one frame library that is installed.

Usage: python readme_example.py README.md polars|pandas
"""

import random
import re
import sys
from datetime import datetime, timedelta
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

readme, library = sys.argv[1:]
installed = [name for name in ("pandas", "polars", "pyarrow") if find_spec(name)]
assert installed == [library], installed

# Each user chooses among the items of one of five tastes.
random.seed(0)
users = [user for user in range(200) for _ in range(12)]
columns = {
    "user": [str(user) for user in users],
    "item": [f"item-{user % 5}-{random.randrange(30)}" for user in users],
    "time": [datetime(2024, 1, 1) + timedelta(minutes=random.randrange(100_000)) for _ in users],
}
names = {"events": import_module(library).DataFrame(columns)}

example = re.findall(r"^```python\n(.*?)^```", Path(readme).read_text(encoding="utf-8"), re.M | re.S)[0]
exec(example, names)
items = [item for item, _ in names["model"].recommend(user="42", k=5)]
assert [item.split("-")[1] for item in items] == ["2"] * 5, items
