"""Numbers as people type them."""

import re
from decimal import Decimal

from sampling.errors import UserError

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?", re.IGNORECASE | re.ASCII)
POWER = re.compile(r"(\d{1,6})(?:\^|\*\*)(-?\d{1,3})", re.ASCII)
THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+", re.ASCII)


def parse_number(text: str, option: str) -> Decimal:
    """A positive number such as ``1e9``, ``1_000_000``, ``1,000,000``, ``2^25`` or ``7.5e-11``."""
    plain = text.strip().replace("_", "")
    plain = plain.replace(",", "") if THOUSANDS.fullmatch(plain) else plain
    if power := POWER.fullmatch(plain):
        value = Decimal(power[1]) ** int(power[2]) if int(power[1]) else Decimal(0)
    elif NUMBER.fullmatch(plain):
        value = Decimal(plain)
    else:
        raise UserError(f"{option} {text!r} is not a number: write it like 1e9, 1_000_000 or 2^25")
    if not 1e-300 < value < 1e300:
        raise UserError(f"{option} must be a positive number of ordinary size, not {text}")
    return value


def parse_count(text: str, option: str) -> int:
    value = parse_number(text, option)
    if value != int(value):
        raise UserError(f"{option} must be a whole number, not {text}")
    return int(value)
