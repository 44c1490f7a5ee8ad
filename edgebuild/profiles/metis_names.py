"""What the name of a Metis profile says."""

import os
import re
from typing import NamedTuple

FORM = "DeviceType.<TYPE>_tp<N>_bs<M>.json"
_NAME = re.compile(r"DeviceType\.(.+)_tp([0-9]{1,9})_bs([0-9]{1,9})\.json", re.IGNORECASE)


class MetisName(NamedTuple):
    device_type: str
    parallelism: int
    batch_size: int


def parse(path: str) -> MetisName | None:
    match = _NAME.fullmatch(os.path.basename(path))
    return MetisName(match[1], int(match[2]), int(match[3])) if match and int(match[3]) else None
