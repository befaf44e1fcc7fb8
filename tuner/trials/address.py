"""Where the database is. The password is split off at once, and never shown or sent."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from factors.errors import InputError


@dataclass(frozen=True)
class Address:
    url: URL  # without secrets
    secrets: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of_file(cls, path: Path) -> "Address":
        return cls(URL.create("sqlite", database=str(path.absolute())))

    @classmethod
    def chosen(cls, storage: str | None) -> "Address | None":
        """The database that the user names, in an option or else in the environment."""
        storage = storage or os.environ.get("TUNER_STORAGE")
        return cls.parse(storage) if storage else None

    @classmethod
    def parse(cls, text: str) -> "Address":
        # No message repeats the text: where a malformed URL keeps its password is anyone's guess.
        try:
            url = make_url(re.sub("^postgres(ql)?(\\+\\w+)?:", "postgresql+psycopg:", text.strip()))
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
        return str(self.file or self.url.set(drivername="postgresql"))

    def __reduce__(self) -> tuple[Any, ...]:
        return Address, (self.url,)
