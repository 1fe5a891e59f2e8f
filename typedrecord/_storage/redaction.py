"""Keeps the passwords and signatures of URLs out of names and messages."""

import re
from urllib.parse import quote, unquote

# A password may hold a slash, so only digits after the colon make it a port instead.
_PASSWORD = re.compile(r"(?<=://)[^/:@\s\[]*:(?![0-9]*/)(?P<secret>[^@]*(?:@[^/@\s]*)*)@")
_WEB_TOKEN = re.compile(r"(?:(?<=http://)|(?<=https://))(?P<secret>[^/@\s]+)@", re.IGNORECASE)
_WEB_QUERY = re.compile(r"(?P<kept>https?://[^?\s]*(?: [^?\s]*)*)\?(?P<secret>\S*)", re.IGNORECASE)
# Outside web addresses a question mark is a wildcard, unless a credential follows it.
_SIGNED_QUERY = re.compile(
    r"\?(?P<secret>(?:[^/?\s]*&)?(?:\w[\w.-]*)?"
    r"(?:sig|sign|signature|token|key|secret|password|credential)=\S*)",
    re.IGNORECASE,
)
_SHORTEST_PASSWORD = 3
_SHORTEST_SIGNATURE = 8  # Shorter values in a query, such as `1`, would match all over a message.


def redacted(text: str) -> str:
    """A path or a message, without the passwords and signatures of the URLs in it."""
    if "://" not in text:
        return text
    text = _WEB_TOKEN.sub("", _PASSWORD.sub("", text))
    return _SIGNED_QUERY.sub("", _WEB_QUERY.sub(r"\g<kept>", text))


def without_secrets_of(url: str, message: str) -> str:
    """`redacted`, for a client's message, which may also quote pieces of `url` on their own."""
    secrets = set()
    for match in (*_PASSWORD.finditer(url), *_WEB_TOKEN.finditer(url)):
        pieces = (match["secret"], *re.split("[/@?#]", match["secret"]))
        secrets |= {piece for piece in pieces if len(piece) >= _SHORTEST_PASSWORD}
    for match in (*_WEB_QUERY.finditer(url), *_SIGNED_QUERY.finditer(url)):
        values = (pair.partition("=")[2] for pair in match["secret"].split("&"))
        pieces = (match["secret"], *values)
        secrets |= {piece for piece in pieces if len(piece) >= _SHORTEST_SIGNATURE}
    spellings = {form for each in secrets for form in (each, unquote(each), quote(each, safe=""))}
    message = redacted(message)
    for spelling in sorted(spellings, key=len, reverse=True):
        message = message.replace(spelling, "***")
    return message
