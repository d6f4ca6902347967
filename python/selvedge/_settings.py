"""Settings as keyword arguments, spelled as the library reads them."""

import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import TypeAlias

Setting: TypeAlias = str | int | float | timedelta | os.PathLike[str] | Sequence[str] | None


def spell(settings: Mapping[str, Setting]) -> list[tuple[str, str]]:
    """Leaves out those that are None."""
    return [(name, _text(value)) for name, value in settings.items() if value is not None]


def _text(value: Setting) -> str:
    match value:
        case bool():
            return "on" if value else "off"
        case timedelta():
            return _text(value.total_seconds()) + "s"
        case float():
            # With no exponent, and no fraction if it is whole.
            return format(Decimal(str(value)).normalize(), "f")
        case list() | tuple():
            return ",".join(value)
        case os.PathLike():
            return os.fspath(value)
        case str() | int():
            return str(value)
    raise TypeError(f"a setting is text, a number, a time or a path, not {type(value).__name__}")
