"""Every sentence that a user reads is a template with arguments, and goes through gettext.

A template is a whole sentence, or a whole phrase that stands alone, so that another language can reorder it. Logic
never reads the text of a message. Where two messages have to be compared, it uses their `key`.
"""

from __future__ import annotations

import contextlib
import functools
import gettext
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

LANGUAGES = ("en", "zh")
CATALOGUES = Path(__file__).parent / "locale"  # LANGUAGE/PACKAGE.po
_VARIABLE = "WORKBENCH_LANG"
_GAP = "\0"  # a template's space beside an argument, until the argument is known
_HAN, _MARKS = "[\u4e00-\u9fff]", "[，。、；：？（）“”]"
_NEEDLESS_GAP = f"(?<={_HAN}){_GAP}(?={_HAN})|(?<={_MARKS}){_GAP}|{_GAP}(?={_MARKS})"


def language() -> str:
    """The one that was set, or the locale's."""
    settings = (os.environ.get(name) for name in (_VARIABLE, "LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG"))
    return "zh" if next(filter(None, settings), "").lower().startswith("zh") else "en"


def set_language(name: str) -> None:
    """Write results in "en" or "zh" from now on, here and in the processes that this one starts."""
    global _translations
    if name not in LANGUAGES:
        raise ValueError(tr("unknown language {name!r}; use en or zh", name=name))
    os.environ[_VARIABLE] = name
    _translations = _catalogue(name)


class _Chinese(gettext.NullTranslations):
    """A template with no translation stays in English. Chinese has no plural forms."""

    @functools.cached_property
    def _texts(self) -> dict[Any, Any]:
        from babel.messages.pofile import read_po

        texts: dict[Any, Any] = {}
        for path in sorted(CATALOGUES.glob("zh/*.po")):
            with path.open("rb") as file:
                texts |= {entry.id: entry.string for entry in read_po(file) if entry.id and not entry.fuzzy}
        return texts

    def gettext(self, message: str) -> str:
        return self._texts.get(message) or message

    def ngettext(self, singular: str, plural: str, count: int) -> str:
        return self._texts.get((singular, plural), [""])[0] or super().ngettext(singular, plural, count)


@functools.cache
def _catalogue(name: str) -> gettext.NullTranslations:
    return _Chinese() if name == "zh" else gettext.NullTranslations()


_translations = _catalogue(language())


class Message(str):
    """The text in the current language. It keeps the English template and the arguments that it was made from."""

    template: str
    arguments: dict[str, Any]

    @property
    def key(self) -> tuple:
        """What the message says, in any language."""
        return self.template, *((name, _key_of(value)) for name, value in self.arguments.items())


def _key_of(value: Any) -> Any:
    if isinstance(value, Message):
        return value.key
    return tuple(map(_key_of, value)) if isinstance(value, list | tuple) else repr(value)


def _message(text: str, template: str, arguments: dict[str, Any]) -> Message:
    message = Message(text)
    message.template = template
    message.arguments = arguments
    return message


def _filled(text: str, arguments: dict[str, Any]) -> str:
    """Chinese has a space beside a Latin word or a number, but not between its own words. An argument is either."""
    if not isinstance(_translations, _Chinese):
        return text.format_map(arguments)
    filled = text.replace(" {", _GAP + "{").replace("} ", "}" + _GAP).format_map(arguments)
    return re.sub(_NEEDLESS_GAP, "", filled).replace(_GAP, " ")


def tr(template: str, /, **arguments: Any) -> Message:
    """`tr("{name} has shape {shape}", name=name, shape=shape)`. The template is a literal, or one marked by `later`."""
    return _message(_filled(_translations.gettext(template), arguments), template, arguments)


def tr_count(singular: str, plural: str, count: int, /, **arguments: Any) -> Message:
    """`tr_count("{count} run", "{count:,} runs", count)`."""
    arguments = {"count": count, **arguments}
    return _message(_filled(_translations.ngettext(singular, plural, count), arguments), plural, arguments)


def later(template: str) -> str:
    """Mark a template in a table. It is translated when it is given to `tr`, since the language may change."""
    return template


def listed(parts: Iterable[str], separator: str = later(", ")) -> Message:
    """Names or phrases in a row. For whole clauses, give `later("; ")` as the separator."""
    members = tuple(parts)
    text = _filled(tr(separator).join(f"{{parts[{i}]}}" for i in range(len(members))), {"parts": members})
    return _message(text, separator, {"parts": members})


def labelled(label: str, text: object) -> str:
    return tr("{label}: {text}", label=label, text=text) if label and text else label or str(text)


def clauses(*parts: str | None) -> Message:
    """Those that are not empty, with semicolons between them."""
    return listed(filter(None, parts), later("; "))


def sentences(*parts: str | None) -> Message:
    """Those that are not empty, as a paragraph."""
    return listed(filter(None, parts), later(" "))


def first_few(names: Sequence[str], most: int, separator: str = later(", ")) -> Message:
    shown = listed(names[:most], separator)
    return tr("{names} and {count:,} more", names=shown, count=len(names) - most) if names[most:] else shown


@contextlib.contextmanager
def translated_by(translations: gettext.NullTranslations) -> Iterator[None]:
    global _translations
    previous = _translations
    _translations = translations
    try:
        yield
    finally:
        _translations = previous
