"""Every sentence that a user reads is a template with arguments, and goes through gettext.

A template is a whole sentence, or a whole phrase that stands alone, so that another language can reorder it. Logic
never reads the text of a message. Where two messages have to be compared, it uses their `key`.
"""

from __future__ import annotations

import contextlib
import gettext
from collections.abc import Iterable, Iterator
from typing import Any

_translations = gettext.NullTranslations()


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


def tr(template: str, /, **arguments: Any) -> Message:
    """`tr("{name} has shape {shape}", name=name, shape=shape)`. The template is a literal, or one marked by `later`."""
    return _message(_translations.gettext(template).format_map(arguments), template, arguments)


def tr_count(singular: str, plural: str, count: int, /, **arguments: Any) -> Message:
    """`tr_count("{count} run", "{count:,} runs", count)`."""
    arguments = {"count": count, **arguments}
    return _message(_translations.ngettext(singular, plural, count).format_map(arguments), plural, arguments)


def later(template: str) -> str:
    """Mark a template in a table. It is translated when it is given to `tr`, since the language may change."""
    return template


def listed(parts: Iterable[str], separator: str = later(", ")) -> Message:
    """Names or phrases in a row. For whole clauses, give `later("; ")` as the separator."""
    members = tuple(parts)
    return _message(tr(separator).join(members), separator, {"parts": members})


@contextlib.contextmanager
def translated_by(translations: gettext.NullTranslations) -> Iterator[None]:
    global _translations
    previous = _translations
    _translations = translations
    try:
        yield
    finally:
        _translations = previous
