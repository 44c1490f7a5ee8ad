"""The values that steer calibration, in case.yml and in SiMa's configurations alike."""

from edgebuild.formats.schema import Integer, Number
from edgebuild.units import PERCENT, parse_quantity

METHODS = ("mse", "min_max", "moving_average", "entropy", "percentile")
BINS = Integer(256, 2**16)


class Percentile(Number):
    expected = "a number above 50 and at most 100"

    def parse(self, text: str) -> float:
        value = parse_quantity(text, PERCENT)
        if not 50 < value <= 100:
            raise ValueError(text)
        return value
