"""Find the user, password and query in a URL, and keep them out of any text."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

# Only "::" before a protocol chains URLs; any other may be part of a password.
_CHAIN = re.compile(r"::(?=(?:\w+::)*[A-Za-z][\w+.-]+://)")
_HOST = r"(?:\[[\da-fA-F:.]+\]|[\w.-]+)"
_HOST_AND_PORT = re.compile(r"(\[[\da-fA-F:.]+\]|localhost|[\w-]+(\.[\w-]+)+)(:\d+)?([/?#]|$)")
# A password as typed may hold any character, so it ends at the last @ that can start an address.
_UP_TO_ADDRESS = re.compile(rf"(.*)@(?={_HOST}(:\d+(/|$)|/.))", re.DOTALL)
_QUERY = re.compile(rf"@{_HOST}(:\d+)?(/[^?]*)?(?=\?[\w.%-]+=)")
_URL_IN_TEXT = re.compile(r"\w+://\S*[^\s'\").,:]")
_SECRET_OPTION = re.compile(r"secret|token|passw|sas|credential|auth|cookie|(^|[_-])key(_id)?$")

#: Every secret that this process has been given, for the errors of libraries that repeat a part.
_known: set[str] = set()


class Link(NamedTuple):
    """One URL of a chain: `protocol://login@address?query`, where all but one part may be empty."""

    protocol: str
    login: str
    address: str
    query: str

    @classmethod
    def of(cls, url: str) -> "Link":
        """Take a URL apart, whether or not its password is percent-encoded."""
        protocol, is_url, rest = url.partition("://")
        if not is_url:
            return cls("", "", url, "")
        login = _login(rest)
        address = rest[len(login) + 1 :] if login else rest
        marks = "[?#]" if protocol.startswith("http") else r"\?"
        end = found.start() if (found := re.search(marks, address)) else len(address)
        return cls(protocol, login, address[:end], address[end:])

    @property
    def public(self) -> str:
        return f"{self.protocol}://{self.address}" if self.protocol else self.address


def _login(rest: str) -> str:
    has_password = re.match(r"[^/:?]*:", rest) and not _HOST_AND_PORT.match(rest)
    if query := _QUERY.search(rest):
        rest = rest[: query.end()]
    if has_password and (found := _UP_TO_ADDRESS.match(rest.rstrip("/"))):
        return found[1]
    return (rest if has_password else re.split(r"[/?]", rest)[0]).rpartition("@")[0]


def links(url: str) -> list[Link]:
    """Return the links of a URL, which may be a chain such as `zip://a.csv::https://host/a.zip`."""
    return [Link.of(part) for part in _CHAIN.split(url)]


def public_url(url: str) -> str:
    """Return a URL without user, password or query."""
    return "::".join(link.public for link in links(url))


def remember(url: str, options: Mapping[str, Any]) -> None:
    """Note the secrets in a URL and its options, for `without_secrets`."""
    for link in links(url):
        password = link.login.partition(":")[2]
        # Libraries split a password where they take it to end, and quote the part.
        _note(password, *re.split(r"[/@:?#]", password))
        _note(*(value for value in re.findall(r"=([^&]+)", link.query) if len(value) >= 12))
    for name, value in options.items():
        if isinstance(value, Mapping):
            remember("", value)
        elif isinstance(value, str):
            remember(value if "://" in value else "", {})
            _note(value if _SECRET_OPTION.search(str(name).lower()) else "")


def _note(*secrets: str) -> None:
    forms = (form for s in secrets for form in (s, unquote(s), quote(s), quote(s, safe="")))
    _known.update(form for form in forms if len(form) >= 3)


def without_secrets(text: str, keeping: str = "") -> str:
    """Return text without the secrets of any URL in it, nor any known one outside `keeping`."""
    text = _URL_IN_TEXT.sub(lambda url: public_url(url[0]), text)
    if not _known:
        return text
    secrets = "|".join(map(re.escape, sorted(_known.copy(), key=len, reverse=True)))
    parts = text.split(keeping) if keeping else [text]
    return keeping.join(re.sub(rf"(?<![^\W_])({secrets})(?![^\W_])", "***", p) for p in parts)
