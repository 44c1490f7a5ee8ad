"""The names that a model's header should not have, since its folder is on a whole build's include path."""

_C_LIBRARY = (
    "alloca assert complex ctype endian errno fcntl features fenv float inttypes iso646 limits locale malloc "
    "math memory pthread reent sched search semaphore setjmp signal stdalign stdarg stdatomic stdbool stddef "
    "stdint stdio stdlib string strings tgmath threads time uchar unistd wchar wctype"
)
# The headers at the top of RIOT, Zephyr, ESP-IDF and Arduino that nearly every program includes.
_SYSTEMS = (
    "architecture arduino assert attributes binary bitarithm board byteorder cib clist cond cpu debug event "
    "fmt irq kernel_defines list log mbox modules msg mutex panic periph_conf periph_cpu print random "
    "ringbuffer rmutex sdkconfig shell soc stream thread xtimer zephyr ztimer"
)
_TAKEN = frozenset(f"{_C_LIBRARY} {_SYSTEMS}".split())


def is_taken(name: str) -> bool:
    """Letter case does not count, since it does not in the file names of macOS and Windows."""
    return name.lower() in _TAKEN
