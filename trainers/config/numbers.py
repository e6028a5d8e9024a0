"""Numbers and sizes as people type them. What could be read two ways is refused."""

import math
import re
import unicodedata
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,4})?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([, '])\d{3}(\1\d{3})*(\.\d+)?")
_ONE_GROUP = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_SIZE = re.compile(r"(.+?) ?(?:([kmgt])(i?))?b?", re.IGNORECASE)


def read_number(value: object, *, whole: bool = False) -> int | float:
    """Reads `5e5`, `1_000`, `1,000,000` and `010` (ten). Raises ValueError with the cure."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("should be a number")
    number = _parse(value, whole) if isinstance(value, str) else Decimal(value)
    if not math.isfinite(number):
        raise ValueError("should be a finite number")
    if not whole:
        return float(number)
    if number != int(number):
        raise ValueError("should be a whole number")
    if abs(number) >= 2**63:
        raise ValueError("is too large: the limit is 9e18")
    return int(number)


def read_size(value: object) -> int:
    """Bytes, from a number or from `512MB` (decimal) or `2GiB` (binary)."""
    match = _SIZE.fullmatch(value.strip()) if isinstance(value, str) else None
    try:
        if match is None or match[2] is None:
            return int(read_number(match[1] if match else value, whole=True))
        unit: int = (1024 if match[3] else 1000) ** ("kmgt".index(match[2].lower()) + 1)
        return round(read_number(match[1]) * unit)
    except (ValueError, OverflowError):
        raise ValueError("should be a size, such as 512MB, 1.5GB or 2GiB") from None


def _parse(typed: str, whole: bool) -> Decimal:
    text = unicodedata.normalize("NFKC", typed).strip().replace("_", "")
    text = text.replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")
    # 1,500 as a count and 1.500 as a fraction are plain; the other two depend on the country.
    if _ONE_GROUP.fullmatch(text) and ("." if whole else ",") in text:
        raise ValueError("could be thousands or a fraction: write it with no thousands separator")
    if _GROUPED.fullmatch(text):
        text = re.sub("[, ']", "", text)
    if _NUMBER.fullmatch(text):
        return Decimal(text)
    if text.lower().lstrip("+-.") in ("nan", "inf", "infinity"):
        raise ValueError("should be a finite number")
    if _NUMBER.fullmatch(text.replace(",", ".")):
        raise ValueError(f"has a decimal comma: write {text.replace(',', '.')}")
    raise ValueError("should be a number, such as 500000, 5e5 or 0.25")


Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Bytes = Annotated[int, Field(ge=1), BeforeValidator(read_size)]
Number = Annotated[float, BeforeValidator(read_number)]  # for use inside lists and maps
