"""What columns of users, items and times are usually called."""

import re
from collections.abc import Iterator, Sequence

from factors.tables.names import plain

# For each role, groups of words from the surest to the least sure.
WORDS = {
    "user": [
        "user uid",
        "customer cust client member visitor account buyer shopper reviewer reader listener player person "
        "subscriber household viewer student learner patron donor kunde kunden nutzer",
        "session profile device cookie email customeremail playlist",
    ],
    "item": [
        "item iid",
        "product sku lineitemsku variantsku stock asin article movie film anime book isbn track song video "
        "game app content document news recipe business venue place course barcode ean upc gtin "
        "artikel produkt",
        "artist album page url title name lineitem",
    ],
}
ID_ENDINGS = ("id", "code", "no", "nr", "number", "key", "idx", "uuid")
LIKELY_NAMES = [
    word + ending
    for groups in WORDS.values()
    for word in " ".join(groups).split()
    for ending in ("", *ID_ENDINGS)
]
TIME_NAMES = [
    r"time|timestamp|datetime|ts",
    r".*(timestamp|time|date|datum)(ms|utc)?|(created|occurred|viewed|clicked|rated|ordered|purchased)(at|on)",
    r"day|when|position|step|sequence|seq",
]
# IDs of things that are neither users nor items.
OTHER_IDS = (
    r"order|invoice|transaction|basket|cart|receipt|event|row|review|rating|request|impression|time|"
    r"store|shop|seller|category|type|brand|country|campaign"
)


def named_like(role: str, names: Sequence[str]) -> Iterator[list[str]]:
    """Groups of names that fit equally well, best first: "product_id", "product", "product_name"."""
    patterns = TIME_NAMES
    if role != "time":
        endings = ("|".join(ID_ENDINGS), "", "name")
        patterns = [f"({words.replace(' ', '|')})({ending})" for words in WORDS[role] for ending in endings]
    groups = ([name for name in names if re.fullmatch(pattern, plain(name))] for pattern in patterns)
    return filter(None, groups)


def unknown_ids(names: Sequence[str]) -> list[str]:
    """Names such as "wine_id" and "wineId", of things that no list here knows."""
    known = {name for role in WORDS for group in named_like(role, names) for name in group}
    ids = [name for name in names if re.search(r"([\s_-](?i:id)|[a-z]I[dD])(:token)?$", name)]
    return [name for name in ids if name not in known and not re.search(OTHER_IDS, plain(name))]
