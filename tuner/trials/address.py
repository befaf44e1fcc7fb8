"""The address of a trial database. Its password is split off at once, and is never shown or pickled."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from factors.errors import InputError

_HOST_LIST = re.compile(r"(?P<login>[\w+]+://(?:[^@]*@)?+)(?P<hosts>[^/?,]*,[^/?]*)(?P<rest>.*)")
_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[^]]+)]|(?P<name>[^:@]+))(?::(?P<port>\d+))?")


@dataclass(frozen=True)
class Address:
    url: URL  # It holds no secret.
    secrets: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of_file(cls, path: Path) -> "Address":
        return cls(URL.create("sqlite", database=str(path.absolute())))

    @classmethod
    def chosen(cls, storage: str | None) -> "Address | None":
        """Returns the database that the user names, in an option or else in the environment."""
        storage = storage or os.environ.get("TUNER_STORAGE")
        return cls.parse(storage) if storage else None

    @classmethod
    def parse(cls, text: str) -> "Address":
        # No message repeats the text, because a malformed URL may have its password anywhere.
        try:
            url = _read_url(re.sub(r"^postgres(ql)?(\+\w+)?:", "postgresql+psycopg:", text.strip()))
        except (ArgumentError, ValueError):
            url = URL.create("unreadable")
        if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
            return cls.of_file(Path(url.database or ""))
        if url.get_backend_name() != "postgresql":
            raise InputError("storage takes postgresql://USER@HOST:PORT/DATABASE or sqlite:///FILE.")
        if re.search(r"(@|\?.*=).*@", text) or (url.username is None and "@" in text):
            raise InputError(
                "The storage URL has a stray @. Write it as %40, or better, put the password in PGPASSWORD "
                "or ~/.pgpass."
            )
        secrets = {key: value[-1] for key, value in url.normalized_query.items() if "password" in key.lower()}
        public = url.difference_update_query(list(secrets))._replace(password=None)
        return cls(public, secrets | ({"password": url.password} if url.password else {}))

    @property
    def file(self) -> Path | None:
        """The SQLite file, or None for PostgreSQL."""
        return Path(self.url.database or "") if self.url.drivername == "sqlite" else None

    def __str__(self) -> str:
        if self.file:
            return str(self.file)
        return str(self.url.set(drivername="postgresql")).replace("%2C", ",")

    def __reduce__(self) -> tuple[Any, ...]:
        return Address, (self.url,)


def _read_url(text: str) -> URL:
    """Parses a URL. Several hosts end up in libpq's parameters, as `host=a,b&port=1,2`.

    libpq also lists hosts as `@a:1,b:2/`, and SQLAlchemy as `?host=a:1&host=b:2`.
    """
    if listed := _HOST_LIST.fullmatch(text):
        url, entries = make_url(listed["login"] + listed["rest"]), listed["hosts"].split(",")
    else:
        url = make_url(text)
        entries = list(url.normalized_query.get("host", ()))
        if len(entries) < 2:
            return url
    hosts, ports = [], []
    for entry in entries:
        if not (found := _HOST_AND_PORT.fullmatch(entry)):
            raise ValueError("An entry is not HOST or HOST:PORT.")
        hosts.append(unquote(found["ipv6"] or found["name"]))
        ports.append(found["port"] or "")
    url = url.update_query_dict({"host": ",".join(hosts)})
    return url.update_query_dict({"port": ",".join(ports)}) if any(ports) else url
