"""Loads and calls a function that the project declares in edgebuild.yml."""

import contextlib
import importlib
import inspect
import os
import runpy
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from edgebuild.errors import InputError, first_line, suggest

_NO_BYTECODE = os.devnull  # a folder in which none is found or written, so that an edit always counts

_imported: set[str] = set()  # modules from beside a user's file


class UserFunction:
    """`declared` is FILE:FUNCTION.

    The file is read anew, as are the modules that it imports from beside it.
    """

    def __init__(self, role: str, declared: str) -> None:
        self._role = role
        self._path, _, name = declared.rpartition(":")
        self._folder = os.path.abspath(os.path.dirname(self._path))
        while _imported:  # a worker lives through many steps
            sys.modules.pop(_imported.pop(), None)
        importlib.invalidate_caches()
        with self._running(""):
            names = runpy.run_path(self._path, run_name="edgebuild_user_code")
        if not callable(names.get(name)):
            functions = [key for key, value in names.items() if inspect.isfunction(value)]
            raise InputError(f"{self._path}: has no function {name!r} for {role}; {suggest(name, functions)}")
        self._function = names[name]
        self._parameters = inspect.signature(self._function).parameters
        code = getattr(self._function, "__code__", None)
        self.place = f"{os.path.relpath(code.co_filename)}:{code.co_firstlineno}" if code else self._path

    def __call__(self, *arguments: Any, on: str = "", **offered: Any) -> Any:
        """Calls it, with those of the `offered` keywords that it names. `on` says for errors with what."""
        with self._running(f" on {on}" if on else ""):
            return self._function(
                *arguments, **{key: offered[key] for key in offered if key in self._parameters}
            )

    @contextlib.contextmanager
    def _running(self, occasion: str) -> Iterator[None]:
        settings, modules = (sys.pycache_prefix, sys.dont_write_bytecode), len(sys.modules)
        sys.pycache_prefix, sys.dont_write_bytecode = _NO_BYTECODE, True
        sys.path.insert(0, self._folder)
        try:
            yield
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            traceback.print_exc()  # to the task's log
            raise InputError(
                f"{self._line_of(error)}: {self._role} failed{occasion}: {type(error).__name__}: "
                f"{first_line(error)}"
            ) from None
        finally:
            sys.path.remove(self._folder)
            sys.pycache_prefix, sys.dont_write_bytecode = settings
            if len(sys.modules) != modules:
                _imported.update(
                    name for name, module in list(sys.modules.items()) if self._is_users(name, module)
                )

    def _is_users(self, name: str, module: Any) -> bool:
        top = os.path.join(self._folder, name.partition(".")[0])
        file = str(getattr(module, "__dict__", {}).get("__file__"))
        return name.partition(".")[0] != "edgebuild" and (
            file == f"{top}.py" or file.startswith(top + os.sep)
        )

    def _line_of(self, error: BaseException) -> str:
        """Returns the innermost place in the user's own files."""
        places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, SyntaxError):
            places.append((error.filename or "", error.lineno))
        for file, line in reversed(places):
            path = os.path.abspath(file)
            is_installed = "site-packages" in path or path.startswith(
                os.path.dirname(os.path.dirname(__file__)) + os.sep
            )
            if path.startswith(self._folder + os.sep) and os.path.isfile(path) and not is_installed:
                return f"{os.path.relpath(path)}:{line}"
        return getattr(self, "place", self._path)
