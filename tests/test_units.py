"""The one parser of quantities."""

import pytest

from edgebuild.units import BYTES, COUNT, MICROSECONDS, PERCENT, SECONDS, SHARE, parse_quantity


@pytest.mark.parametrize(
    ("text", "units", "value"),
    [
        ("48 KiB", BYTES, 49152),
        ("256k", BYTES, 2**18),
        (".5MB", BYTES, 2**19),
        ("0x8000B", BYTES, 0x8000B),
        ("0x40K", BYTES, 2**16),
        ("010", BYTES, 10),
        ("6_000_000", COUNT, 6_000_000),
        ("6e6", COUNT, 6_000_000),
        ("1.1 M", COUNT, 1_100_000),
        (" 10\xa0MIN ", SECONDS, 600),
        ("250 ms", SECONDS, 0.25),
        ("250 \N{MICRO SIGN}s", MICROSECONDS, 250),
        ("250\N{GREEK SMALL LETTER MU}s", MICROSECONDS, 250),
        ("90.1 %", SHARE, 0.901),
        ("+99.9%", PERCENT, 99.9),
    ],
)
def test_a_quantity_is_read_exactly(text, units, value):
    found = parse_quantity(text, units)
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    "text", ["", "k", "-1", "1,5 k", "1,000", "1 0", "1e999", "nan", "inf", "5 s", "1 k k"]
)
def test_what_is_ambiguous_or_no_size_is_refused(text):
    with pytest.raises(ValueError):
        parse_quantity(text, BYTES)


def test_a_unit_can_be_required():
    with pytest.raises(ValueError):
        parse_quantity("120", MICROSECONDS)
