"""Loading and checking tasks make many long-lived objects, and no cycles worth finding."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    try:
        gc.disable()
        yield
    finally:
        gc.freeze()  # or the next collection would walk all that was made meanwhile
        gc.enable()
