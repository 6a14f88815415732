"""The notation `URL#SQL` for a database query. The command line imports this module, so it has no dependencies."""

import re
from urllib.parse import unquote

from graphtide.errors import InputError

QUERY_PREFIXES = "sqlite://", "postgresql://", "postgres://"
_URL_SCHEME = re.compile(r"[A-Za-z][\w+.-]+://")
_SQLITE_URL = re.compile(r"sqlite:///(?P<database>.+)")
# Stricter than libpq, which takes part of a password with a reserved character for the host, and prints it.
_POSTGRESQL_URL = re.compile(
    r"postgres(?:ql)?://(?:[^:@/?]*(?P<password>:[^@/]*)?@)?"
    r"(?:(?:[\w.%-]*|\[[\w:.%]+\])(?::\d+)?,?)++/(?P<database>[^@?]*)(?:\?\w+=[^&@]*(?:&\w+=[^&@]*)*)?"
)
_PASSWORD_PARAMETER = re.compile(r"(?<=[?&])\w*(?:password|secret)=([^&]*)&?")


def is_url(source: object) -> bool:
    return isinstance(source, str) and _URL_SCHEME.match(source) is not None


def redact_passwords(message: str) -> str:
    """Mask the passwords of any URLs in `message`, also of those whose `//` was collapsed by `Path`."""
    message = re.sub(r"(\w\w:/+[^:/\s]*:)(?!\d+/[^@\s]*\s)(?:\S*|[^@\n]*)@", r"\1***@", message)
    return re.sub(r"([?&]\w*(?:password|secret)=)[^&\s]*", r"\1***", message)


class SqlQuery:
    """A table that is the result of a query, named `URL#SQL`. Neither `str` nor `repr` contains the password."""

    def __init__(self, text: str) -> None:
        self.url, _, self.sql = text.partition("#")
        self.is_sqlite = self.url.startswith("sqlite:")
        match = (_SQLITE_URL if self.is_sqlite else _POSTGRESQL_URL).fullmatch(self.url)
        # These messages do not quote `text`: the password of a malformed URL cannot be located.
        if not match or re.match(r"[^\s'\"]*[@#]", self.sql):
            raise InputError(
                "A table's URL must be sqlite:///PATH#SQL or postgresql://USER:PASSWORD@HOST:PORT/DATABASE#SQL, with "
                "any of @ / # & % in a password percent-encoded. For other URLs, download or export the table."
            )
        if not self.sql.strip():
            raise InputError("The database URL has no query. Append one, as in URL#SELECT * FROM events.")
        self.database = unquote(match["database"])
        self.passwords: list[str] = []
        self._public_url = self.url
        if not self.is_sqlite:
            self.passwords = list(filter(None, [(match["password"] or "")[1:], *_PASSWORD_PARAMETER.findall(self.url)]))
            url = self.url.replace(f"{match['password']}@", "@", 1) if match["password"] else self.url
            self._public_url = _PASSWORD_PARAMETER.sub("", url).rstrip("?&")

    def __str__(self) -> str:
        return f"{self._public_url}#{self.sql}"

    def __repr__(self) -> str:
        return f"SqlQuery({str(self)!r})"
