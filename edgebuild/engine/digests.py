"""Content digests of files, hashed once per change however many tasks ask."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Mapping

from edgebuild.engine.state import State
from edgebuild.errors import InputError
from edgebuild.files import read_bytes, signature_of

# Larger files are refused by every reader. They are judged by status alone, so that happens quickly.
MAX_HASHED_BYTES = 2 * 1024**3
_DIGITS = 32


class Digests:
    def __init__(self, state: State | None) -> None:
        self._state = state
        self._known = state.rows("digests") if state else {}
        self._unsaved: dict[str, str] = {}
        self._answers: dict[str, str | None] | None = None
        self._changes: dict[str, list[str]] = {}

    def reuse_answers(self) -> None:
        """Looks at each file only once from now on. The caller stops this before it changes any file."""
        self._answers, self._changes = {}, {}

    def stop_reusing_answers(self) -> None:
        self._answers = None

    def of(self, path: str) -> str | None:
        """Returns a digest, or None if `path` cannot be read. With a final slash: of a folder's names."""
        answers = self._answers
        if answers is None:
            return self._look_at(path)
        if path not in answers:
            answers[path] = self._look_at(path)
        return answers[path]

    def _look_at(self, path: str) -> str | None:
        try:
            status = os.stat(path)
        except OSError:
            return None
        current = signature_of(status)
        stored, _, digest = self._known.get(path, "").partition(" ")
        if stored == current:
            return digest
        if not (stat.S_ISREG(status.st_mode) or path.endswith("/")):
            return None
        if status.st_size > MAX_HASHED_BYTES:
            return current
        started = time.time_ns()
        try:
            digest = _hash(path)
        except OSError:
            return None
        # A second write within the same tick of the file system's clock would leave the status as
        # it is, so a digest is remembered only once that tick is over.
        tick = 30_000_000 if status.st_ctime_ns % 1_000_000_000 else 2_000_000_000
        if started - status.st_ctime_ns > tick and path.isprintable():
            self._known[path] = self._unsaved[path] = f"{current} {digest}"
        return digest

    def of_discovered(self, path: str) -> str | None:
        """Returns a digest that also tells a link in the project from a file, as readers of weights do."""
        digest = self.of(path)
        is_link = digest and not path.startswith("/") and os.path.islink(path)
        return f"link to {digest}" if is_link else digest

    def changes(self, name: str, recorded: Mapping[str, str | None]) -> list[str]:
        """Returns the files of a named list whose digests are no longer the recorded ones."""
        if self._answers is None or name not in self._changes:
            self._changes[name] = [path for path, digest in recorded.items() if self.of(path) != digest]
        return self._changes[name]

    def remember(self, question: str, facts: object, ask: Callable[[], str]) -> str:
        """Returns the answer of `ask`, which is called again only when the `facts` differ."""
        stamp = hashlib.sha256(ascii(facts).encode()).hexdigest()[:_DIGITS]
        stored, _, answer = self._known.get(question, "").partition(" ")
        if stored != stamp:
            answer = ask()
            if f"{question}{answer}".replace("\n", "").isprintable():
                self._known[question] = self._unsaved[question] = f"{stamp} {answer}"
        return answer

    def derive(
        self, path: str, version: str, function: Callable[[bytes], str], limit: int = MAX_HASHED_BYTES
    ) -> str:
        """Returns `function` of a file's content, or "" if the file cannot be read or is over `limit`.

        The answer is remembered, one for each file, until the content or the function's `version` changes.
        """
        key = f"derived from {path}"
        stamp, _, answer = self._known.get(key, "").partition(" ")
        if stamp and stamp == f"{self.of(path)},{version}":
            return answer
        try:
            content = read_bytes(path, limit)
        except InputError:
            return ""
        answer = function(content)
        digest = hashlib.sha256(content).hexdigest()[:_DIGITS]  # anew: the file may just have been written
        if path.isprintable():
            self._known[key] = self._unsaved[key] = f"{digest},{version} {answer}"
        return answer

    def save(self) -> None:
        if self._unsaved and self._state:
            unsaved, self._unsaved = dict(self._unsaved), {}  # other threads may still add to it
            self._state.store("digests", unsaved)


def _hash(path: str) -> str:
    if path.endswith("/"):
        names = sorted(name for name in os.listdir(path) if name[0] != "." and name[-1] != "~")
        return hashlib.sha256(ascii(names).encode()).hexdigest()[:_DIGITS]
    return content_digest(path)


def content_digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGITS]
