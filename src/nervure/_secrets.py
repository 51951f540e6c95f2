"""Keeping the secrets of URLs out of messages and files."""

import re
from urllib.parse import unquote

# A password may hold a slash, as AWS's do. Only digits after the colon make it a port instead.
_LOGIN = re.compile(r"(?<=://)(?:[^\s/:@?]*:(?!\d*[/?])\S*|[^\s/?]+)(?=@)")
_QUERY = re.compile(r"""(://[^\s?]*\?)([^\s"]*[^\s"':.,;)])""")


def redacted(text: str) -> str:
    """`text` without the login and the query of any URL in it, where passwords and signatures go."""
    return _QUERY.sub(r"\1***", _LOGIN.sub("***", text))


def secrets_in(url: str) -> list[str]:
    """The passwords and queries, as written and decoded. Clients quote them without the rest of the URL."""
    found = [login.split(":", 1)[-1] for login in _LOGIN.findall(url)]
    found += [query for _, query in _QUERY.findall(without_login(url))]
    return [form for secret in found if secret for form in (secret, unquote(secret))]


def without_login(url: str) -> str:
    return _LOGIN.sub("", url)
