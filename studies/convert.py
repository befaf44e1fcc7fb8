"""Turns a public data set's download into the files that its study reads."""

import argparse
import csv
import gzip
import json
import shutil
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path


def amazon(name: str, downloads: Path, data: Path, *, tags: bool = True) -> None:
    """A line is a user, then their items in time order."""
    events = [
        (line[0], item, position)
        for line in read_lines(downloads / f"{name}.txt")
        for position, item in enumerate(line[1:], 1)
    ]
    write(data / "events.csv.gz", ("user", "item", "position"), events)
    if tags:
        tags_of = json.loads((downloads / f"{name}_item2attributes.json").read_bytes())
        items = [(item, "|".join(map(str, own))) for item, own in tags_of.items()]
        write(data / "items.csv.gz", ("item", "tags"), items)


def citeulike(downloads: Path, data: Path) -> None:
    """Line n is user n: a count, then that many items."""
    for part in ("train", "test"):
        lines = read_lines(downloads / f"cf-{part}-10-users.dat")
        events = [(user, item) for user, line in enumerate(lines) for item in line[1:]]
        write(data / f"{part}.csv.gz", ("user", "item"), events)


def online_retail(downloads: Path, data: Path) -> None:
    """The export needs no reshaping, only the name that the study knows it by."""
    with (
        (downloads / "data.csv").open("rb") as source,
        gzip.open(data / "online_retail.csv.gz", "wb") as target,
    ):
        shutil.copyfileobj(source, target)


def retailrocket(downloads: Path, data: Path) -> None:
    """A file for each kind of event, whose lines after the header start with a visitor and an item."""
    events = [
        (*line[:2], event)
        for event, name in (("view", "view"), ("cart", "add_to_cart"), ("purchase", "purchase"))
        for line in read_lines(downloads / f"{name}_ecommerce.dat")[1:]
    ]
    write(data / "events.csv.gz", ("visitorid", "itemid", "event"), events)


def tafeng(downloads: Path, data: Path) -> None:
    """Each user's baskets stand in time order between two markers, [-1]."""

    def events(name: str) -> list[tuple[str, int, int]]:
        baskets_of = json.loads((downloads / f"tafeng_{name}.json").read_bytes())
        return [
            (user, item, n)
            for user, baskets in baskets_of.items()
            for n, basket in enumerate(baskets[1:-1], 1)
            for item in basket
        ]

    write(data / "train.csv.gz", ("user", "item", "basket"), events("history"))
    write(data / "test.csv.gz", ("user", "item"), [event[:2] for event in events("future")])


def read_lines(path: Path) -> list[list[str]]:
    return [line.split() for line in path.read_text(encoding="utf-8").splitlines()]


def write(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with gzip.open(path, "wt", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


CONVERTERS: dict[str, Callable[[Path, Path], None]] = {
    "amazon-beauty": partial(amazon, "Beauty"),
    "amazon-home": partial(amazon, "Home", tags=False),
    "amazon-sports": partial(amazon, "Sports_and_Outdoors"),
    "citeulike-a": citeulike,
    "online-retail": online_retail,
    "retailrocket": retailrocket,
    "tafeng": tafeng,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=CONVERTERS)
    parser.add_argument("downloads", type=Path, help="the folder that holds the downloaded files")
    parser.add_argument("data", type=Path, help="the folder to write; give it to tuner as --data")
    arguments = parser.parse_args()
    try:
        arguments.data.mkdir(parents=True, exist_ok=True)
        CONVERTERS[arguments.study](arguments.downloads, arguments.data)
    except OSError as error:
        parser.error(
            f"{error.filename}: {error.strerror}. {arguments.study}.toml names the files to download."
        )


if __name__ == "__main__":
    main()
