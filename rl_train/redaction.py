"""Keeps the secrets in settings out of files and messages.

A secret is known by its name, as `api_key` is, or by its form, as a password in a URL is. Where it
would be stored stands `<secret:NAME>`, which names an environment variable to read it from.
"""

import itertools
import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

PLACEHOLDER = re.compile(r"<secret:(\w+)>")

# A name counts by its last words, so `num_tokens`, `password_length` and `token_file` do not.
_SURE_NAME = re.compile(
    r"(pass(wo?r?d|_?phrase|code)|(^|_)pwd|authorization|credential|(^|_)(basic|http)_auth"
    r"|(api|access|secret|private|auth|licen[cs]e|subscription|account|signing)_?key"
    r"|(api|access|auth|bearer|refresh|session|security|private|bot|hf|hub|git[hl][ua]b)_?token"
    r"|(api|app|client|consumer|webhook|jwt|shared)_?secret)s?(_?\d+)?$"
)
# These also name what is no secret, as in `key='observation'`, so the value must look like one.
_LIKELY_NAME = re.compile(r"(token|secret|cookie|(^|_)(o?auth|pass|pw|creds?))(_?\d+|_value)?$")
_NO_WORD = re.compile(r"(?i)\d[a-z]|[a-z][!@#$%^&*+]*\d|\d{3}|[a-z]{16}|secret|^[a-z.~+/=-]{20}")
_POSSIBLE_NAME = re.compile(
    r"(key|token|secret|password|credential|o?auth|bearer|licen[cs]e|login|session|signature)s?(_|$)"
    r"|(^|_)(sig|sas|pat|jwt|appid)$"
)
_NAME_OF_PLACE = re.compile(r"_(file|path|dir|folder|name|env|url)$")
_FORMS = {
    "password": r"""://[^\s/:<['"]*:(?!\d+[/?])((?:[^\s'"]|['"]\w){1,256})@[\w\[]"""
    r"""|['"]\w+:([^\s'"]{1,256})@tcp\(""",
    "token": r"\bBearer ([\w.~+/=-]{8,})|\b((?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|hf_"
    r"|xox[abp]-|AKIA|AIza|eyJ)(?=[\w.-]{0,40}[^\W_]{12})(?=[\w.-]{0,99}\d)[\w.-]{16,})"
    r"|(?:hooks\.slack\.com/services|/api/webhooks)/([\w/-]+)|://([\w-]{20,})@",
    "private_key": r"(-----BEGIN [A-Z ]*PRIVATE KEY-----[^'\"]*)",
}
# Text inside text has its quotes escaped, and a message may have cut it short.
_TOKEN = re.compile(
    r"""(?<![\w\\])[rb]?(?P<quote>'''|\"""|\\*['"])(?P<text>(?:\\.|[^\\])*?)(?:(?P=quote)|$)"""
    r"|(?P<word>%?[\w./-]+)|(?P<mark>[][(){}=:,\n])",
    re.MULTILINE,
)
_PAIR = re.compile(
    r"(?<![\w.-])(--[\w-]+(?= )|[\w.-]+(?= *=|: ))[ =:]+"
    r"""(?=(?!None|True|False|[%@][\w/.]+(?:\(\))?$)([^\s;&'"\\[({][^\s;&'"\\]*))"""
)
# A language model's special tokens, a coin's address, and the name of a file that holds a secret.
_NO_SECRET = re.compile(
    r"<[\w|/]+>|\[\w+\]|0x[\da-fA-F]{40}|[\w~./-]*\.(json|pem|txt|key|ya?ml|ini|toml|env)"
)
_SHORTEST = 4

_seen: set[str] = set()


class _Value(NamedTuple):
    start: int
    end: int
    names: list[str]
    """Those that it is under, innermost last."""
    is_text: bool = True


def masked(settings: Mapping[str, str]) -> dict[str, str]:
    """Gin text by binding name, with a placeholder for each secret."""
    macros = _macros("\n".join(f"{name} = {text}" for name, text in settings.items()))
    placeholders: dict[str, str] = {}
    result = dict(settings)
    for name, text in sorted(settings.items()):
        found = list(_found(text, macros, name))
        for each in found:
            stem = f"<secret:RL_TRAIN_{_words(each.names[-1]).upper()}"
            choices = (f"{stem}_{n}>" if n > 1 else f"{stem}>" for n in itertools.count(1))
            free = next(choice for choice in choices if choice not in placeholders.values())
            placeholders.setdefault(text[each.start : each.end], free)
        for start, end, _, is_text in reversed(found):
            new = placeholders[text[start:end]]
            result[name] = (
                result[name][:start] + (new if is_text else repr(new)) + result[name][end:]
            )
    remember(*placeholders)
    # It may be there once more, under a name that gives nothing away.
    for secret in filter(_looks_random, placeholders):
        result = {name: text.replace(secret, placeholders[secret]) for name, text in result.items()}
    return result


def masked_text(text: str, name: str = "") -> str:
    return masked({name: text})[name]


def is_masked_as(stored: str | None, text: str | None) -> bool:
    """Whether they are equal, or `stored` has the secrets for which `text` has placeholders."""
    if stored is None or text is None or stored == text:
        return stored == text
    parts = map(re.escape, PLACEHOLDER.split(text)[::2])
    return bool(re.fullmatch(r"(?!<secret:)(?:\\.|[^'\\])*".join(parts), stored))


def secrets_in(text: str) -> set[str]:
    """Those of any gin or Python text. From now on, `hidden` knows them wherever they stand."""
    secrets = {text[start:end] for start, end, *_ in _found(text, _macros(text))}
    remember(*secrets)
    return secrets


def remember(*secrets: str) -> None:
    _seen.update(secrets)


def hidden(message: str) -> str:
    """With stars for each secret, also for one that is cut short."""
    secrets_in(message)
    # Gin's text has escapes where the value itself has line breaks and quotes.
    pieces = {piece for secret in tuple(_seen) for piece in re.split(r"\\.|\n", secret)}
    for piece in sorted((each for each in pieces if len(each) >= 6), key=len, reverse=True):
        message = message.replace(piece, "***")
        while len(piece) > 12 and (start := message.find(piece[:12])) >= 0:
            length = len(os.path.commonprefix([piece, message[start:]]))  # noqa: RUF071
            message = f"{message[:start]}***{message[start + length :]}"
    return message


def _found(text: str, macros: dict[str, str], name: str = "") -> Iterator[_Value]:
    """The secrets in order, and none inside another. `name` is that of the whole text."""
    found = []
    for each in _values(text, name):
        value, names = text[each.start : each.end], [macros.get(n, n) for n in each.names if n]
        if (each.is_text or value.isdecimal()) and _is_secret(value, names):
            found.append(each._replace(names=names))
    for kind, form in _FORMS.items():
        spans = (match.span(match.lastindex or 0) for match in re.finditer(form, text))
        found += [_Value(start, end, [kind]) for start, end in spans]
    reached = 0
    for each in sorted(found, key=lambda each: (each.start, -each.end)):
        if each.start >= reached and "<secret:" not in text[each.start : each.end]:
            reached = each.end
            yield each


def _macros(text: str) -> dict[str, str]:
    """For each macro that stands where a secret would, the name of that place."""
    return {
        text[start + 1 : end]: name
        for start, end, names, is_text in _values(text)
        for name in names
        if not is_text and text[start] == "%" and _is_secret("a1" * 10, [name])
    }


def _values(text: str, name: str = "", shift: int = 0) -> Iterator[_Value]:
    """Its strings, macros and long numbers, and those inside its strings."""
    names, last = [name], ""  # A name for each open bracket.
    for token, following in itertools.pairwise([*_TOKEN.finditer(text), None]):
        assert token
        value, mark = token["text"] if token["quote"] else token[0], token["mark"]
        start = shift + token.start("text" if token["quote"] else 0)
        if mark in ("(", "[", "{"):
            names.append("")
        elif mark in (")", "]", "}"):
            names = names[:-1] or [""]
        elif mark == "," or (mark == "\n" and len(names) == 1):
            # As in ('Authorization', ...) and ['--token', ...].
            names[-1] = last if re.fullmatch(r"--.*|X-.*|Authorization|Cookie", last) else ""
        elif not mark and following and following["mark"] in ("=", ":"):
            names[-1] = value
        elif token["quote"] or re.fullmatch(r"%.*" if shift else r"%.*|\d{6,}", value):
            yield _Value(start, start + len(value), list(names), bool(token["quote"]))
        elif not mark:
            names[-1] = ""  # These are words of a message.
        if token["quote"]:
            yield from _values(value, shift=start)
            for pair in _PAIR.finditer(value):  # A query, a header or a connection string.
                yield _Value(start + pair.start(2), start + pair.end(2), [pair[1]])
        last = value


def _is_secret(value: str, names: list[str]) -> bool:
    if len(value) < _SHORTEST or _NO_SECRET.fullmatch(value):
        return False
    if value.isdecimal():  # It may be a count of tokens, or the port among credentials.
        return any(_SURE_NAME.search(name) and name[-1] != "s" for name in map(_words, names[-1:]))
    return any(
        _SURE_NAME.search(name)
        or (_LIKELY_NAME.search(name) and len(value) >= 7 and _NO_WORD.search(value))
        or (
            _POSSIBLE_NAME.search(name) and not _NAME_OF_PLACE.search(name) and _looks_random(value)
        )
        for name in map(_words, names)
    )


def _looks_random(value: str) -> bool:
    return any(
        (3 <= sum(map(str.isdigit, run)) < len(run))
        or (len(run) >= 24 and re.search("[a-z][A-Z]", run))
        for run in re.findall(r"[^\W_]{12,}", value)
    )


def _words(name: str) -> str:
    """`Feed.apiKey` is api_key."""
    return re.sub(r"\W+|(?<=[a-z])(?=[A-Z])", "_", name.rpartition(".")[2]).strip("_").lower()
