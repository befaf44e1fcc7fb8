"""Lists what the columns of a log, its kinds of event and its statuses are usually called."""

import re
from collections.abc import Iterator, Sequence

from factors.tables.names import has_word, plain

# For each role, groups of words from the surest to the least sure.
WORDS = {
    "user": [
        "user uid",
        "customer cust client member visitor account buyer shopper reviewer reader listener player person "
        "subscriber household viewer student learner patron donor kunde kunden nutzer benutzer cliente "
        "usuario utilisateur utente klant",
        "userpseudo pseudo anonymous anon distinct fullvisitor domainuser browser besucher",
        "session profile device cookie email customeremail playlist",
    ],
    "item": [
        "item iid",
        "product sku lineitemsku variantsku stock asin article movie film anime book isbn track song video "
        "game app content document news recipe business venue place course barcode ean upc gtin "
        "artikel produkt producto produit prodotto produto articulo",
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
USER_WORDS = "|".join(" ".join(WORDS["user"]).split())
SESSION_COLUMNS = r".*(session|visit(?!or)|sitzung).*"
ID_WORDS = r"\w*id|key|code|no|nr|number|hash|token|cookie|fingerprint|phone|ean|upc|isbn|gtin|sku"

# Names of the time, from the surest to the least sure.
TIME_NAMES = [
    r"time|timestamp|datetime|ts",
    r".*(timestamp|time|date|datum)(ms|utc)?|(created|occurred|viewed|clicked|rated|ordered|purchased)(at|on)",
]
# A column with such a word is taken for a time if its values could be dates or epoch values.
TIME_WORDS = (
    r"time|timestamp|date|datetime|day|hour|ts|dt|t|when|at|on|epoch|unix|created|\w*zeit\w*|\w*datum|tag|"
    r"fecha|hora|data|jour|horodatage|tijd\w*|dato|tarih|дата|время|日期|时间|日付|日時"
)
# These times follow the event, and those describe the user or the item.
LATER_TIME_WORDS = r"ship\w*|deliver\w*|updat\w*|modifi\w*|export\w*|load\w*|ingest\w*|expir\w*|due|end"
PROFILE_TIME_WORDS = r"signup|sign|regist\w*|join\w*|birth\w*|dob|releas\w*|publi\w*|launch\w*"

# Numbers that put a user's events in order: those of single events, and those of orders or visits.
EVENT_ORDER_COLUMNS = (
    r"day|when|position|step|sequence|seq|(event|click|interaction)(seq|sequence|index|order)"
)
_OCCASIONS = (
    "order|basket|visit|session|trip|purchase|transaction|invoice|receipt|bestell(ung)?|pedido|commande"
)
ORDER_COLUMNS = (
    rf"{EVENT_ORDER_COLUMNS}|(user|customer)?({_OCCASIONS}|day|week)(number|num|no|nr|nummer|seq|sequence|"
    rf"index|idx|rank)|(nth|numero|número|num)(de)?({_OCCASIONS})|basket|week|period"
)
NUMBER_WORDS = r"no|nr|num|\w*number|\w*nummer|n[uú]mero|nth|seq|sequence"
ORDER_ID_COLUMNS = rf"({_OCCASIONS})(id|key)?|id({_OCCASIONS})"

STATUS_COLUMNS = r".*(status|state|statut|estado|stato|situa[cç][aã]o|статус|状态|ステータス).*"
# Words for an order that did not go through, and for one that did.
VOID_WORDS = (
    r"cancel\w*|fail(ed|ure)?|refund(ed)?|void(ed)?|declined|rejected|denied|return(ed)?|reversed|"
    r"chargeback|fraud\w*|trash|abandoned|expired|"
    r"storn\w*|fehlgeschlagen|\w*erstattet|abgebrochen|abgelehnt|retour\w*|annul\w*|anul\w*|rembours\w*|"
    r"[ée]chou\w*|[ée]chec|refus[ée]e?|reembols\w*|fall?id[oa]|falhou|devuelt[oa]|devolvid[oa]|rechazad[oa]|"
    r"estornad[oa]|rimborsat[oa]|fallit[oa]|geannuleerd|mislukt|terugbetaald|zwr[oó]\w*|iptal|iade|"
    r"отмен\w*|возвра\w*|\w*(取消|退款|失败|キャンセル|返金|취소|환불)\w*"
)
SURELY_VOID_WORDS = r"cancell?(ed|ad[oa])|refunded|storniert|annul[ée]e?|annullat[oa]|geannuleerd"
NOT_VOID_WORDS = r"partial\w*|partly|part|partiel\w*|parcial\w*|teilweise|not?|non|nicht|never|free|policy"
DONE_WORDS = (
    r"compl[eé]t\w*|deliver\w*|ship\w*|paid|success\w*|succeeded|fulfilled|confirmed|approved|processing|"
    r"pending|ok|done|abgeschlossen|bezahlt|\w*liefert|versandt|termin[ée]e?|livr[ée]e?|entreg\w*|pagad[oa]"
)

# IDs of things that are neither users nor items.
OTHER_IDS = (
    r"order|invoice|transaction|basket|cart|receipt|event|row|review|rating|request|impression|time|"
    r"store|shop|seller|category|type|brand|country|campaign"
)

RATING_COLUMNS = (
    r"(user|review|star|overall|book|movie|my)?(rating|star|score)s?|overall|rate|grade|vote|"
    r"label|(is)?(click(ed)?|liked?)|bewertung|sterne|nota|voto|valoraci[oó]n|calificaci[oó]n|ocena|оценка"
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


def is_named(name: str, pattern: str) -> bool:
    """Whether a whole name matches the pattern, whatever its letter case and separators.

    A path such as "properties.product.id" also goes by its ends, "product id" and "id".
    """
    keys = name.split(".")
    return any(re.fullmatch(pattern, plain(text)) for text in (name, keys[-1], "".join(keys[-2:])))


def strength_of(kind: str) -> int | None:
    """How much interest a kind of event shows. It is None for a kind that no word here describes."""
    return next((strength for pattern, strength in STRENGTHS.items() if has_word(kind, pattern)), None)


def is_void(text: str) -> bool:
    """Whether a status, or the name of a flag, says that an order did not go through."""
    return has_word(text, VOID_WORDS) and not has_word(text, NOT_VOID_WORDS)


def named_like(role: str, names: Sequence[str]) -> Iterator[list[str]]:
    """Yields groups of names that fit a role equally well, best first: "product_id", then "product"."""
    patterns = [*TIME_NAMES, EVENT_ORDER_COLUMNS]
    if role != "time":
        patterns = []
        for words in WORDS[role]:
            word = f"({words.replace(' ', '|')})"
            patterns += [f"{word}({'|'.join(ID_ENDINGS)})|id{word}", word, f"{word}name"]
    objects = {name.rpartition(".")[0] for name in names if not name.rpartition(".")[2].isdigit()}
    for pattern in patterns:
        group = [name for name in names if name not in objects and is_named(name, pattern)]
        for depth in sorted({name.count(".") for name in group}):  # a shorter path comes first
            yield [name for name in group if name.count(".") == depth]


def unknown_ids(names: Sequence[str]) -> list[str]:
    """Finds names such as "wine_id" and "wineId", which are IDs of things that no list here knows."""
    known = {name for role in WORDS for group in named_like(role, names) for name in group}
    ids = [name for name in names if re.search(r"([\s_-](?i:id)|[a-z]I[dD])(:token)?$", name)]
    return [name for name in ids if name not in known and not re.search(OTHER_IDS, plain(name))]
