"""What the columns of a log, and its kinds of event, are usually called."""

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

RATING_COLUMNS = (
    r"(user|review|star|overall|book|movie|my)?(rating|star|score)s?|overall|rate|grade|vote|"
    r"label|(is)?(click(ed)?|liked?)"
)
KIND_COLUMNS = r"(event|action|behaviou?r|interaction|activity|feedback)(type|name|kind)?"
QUANTITY_COLUMNS = r"(lineitem|order|item|product)?(quantity|qty)|units|menge|anzahl"
AMOUNT_COLUMNS = (
    r"(play|listen|view|click|watch|visit)(s|count|time|duration)|count|cnt|weight|amount|duration|dwell(time)?|"
    r"(hours|minutes|seconds|ms)(played|watched)?"
)
UNWANTED = -1
# What the words in a kind of event say about the user's interest. The first that matches counts.
STRENGTHS = {
    r"remov.*|delet.*|return(s|ed)?|refund.*|cancel.*|skip.*|dis(lik|miss).*|down.?vot.*|down|hid(e|den)|"
    r"un(lik|follow|subscrib|fav|sav).*|abandon.*|block.*|not|no": UNWANTED,
    r"(page|product|item)?view.*|pv|impression.*|seen|search.*|brows.*|visit.*|open.*|detail.*": 0,
    r"(add(ed)?(to)?)?(cart|basket|bag|wishlist)|checkout|lik(e|es|ed)|fav.*|sav(e|ed)|bookmark.*|"
    r"shar(e|ed)|follow.*|comment.*|up.?vot.*|download.*": 2,
    r"purchas.*|buy.*|bought|order.*|transaction.*|sale|sold|paid|conver(sion|t.*)|book(ed|ing)|"
    r"appl(y|ied)|subscrib.*|install.*|kauf": 3,
    r"click.*|play.*|listen.*|watch.*|read|stream.*": 1,
}


def strength_of(kind: str) -> int | None:
    """None for a kind of event that no word here describes."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", kind).lower())
    return next((n for pattern, n in STRENGTHS.items() if any(re.fullmatch(pattern, w) for w in words)), None)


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
