"""Makes a user's project."""

from configparser import ConfigParser
from dataclasses import dataclass, field
from pathlib import Path

from edgebuild.errors import InputError
from edgebuild.project import layout
from edgebuild.scaffold.usual_boards import EMULATED, usual_microcontroller

_HERE = Path(__file__).parent


@dataclass
class Scaffolding:
    written: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)  # what the user must add by hand

    def write(self, path: Path, content: bytes) -> bool:
        """Writes `path` unless something is there already."""
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("xb") as file:
                file.write(content)
        except FileExistsError:
            self.kept.append(path)
            return False
        self.written.append(path)
        return True


def init_project(folder: Path, samples: bool = True) -> Scaffolding:
    """Writes dodo.py, doit's settings and cases/. Nothing is overwritten."""
    for path in (folder, folder / layout.CASES):
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file; move it away or choose another folder")
    done = Scaffolding()
    (folder / layout.CASES).mkdir(parents=True, exist_ok=True)

    dodo = (_HERE / "dodo.py.in").read_bytes()
    if not done.write(folder / "dodo.py", dodo) and b"task_cases" not in (folder / "dodo.py").read_bytes():
        done.advice.append(f"add this line to {folder / 'dodo.py'}:\n{dodo.decode().splitlines()[-1]}")
    _write_settings(folder, done)
    done.write(folder / ".gitignore", f"/{layout.BUILD}/\n__pycache__/\n".encode())
    if samples:
        _copy_samples(folder / layout.CASES, done)
    return done


def _write_settings(folder: Path, done: Scaffolding) -> None:
    settings = (_HERE / "doit.cfg.in").read_text(encoding="utf-8")
    if done.write(folder / "doit.cfg", settings.encode()):
        return
    present = [path for name in ("doit.cfg", "pyproject.toml") if (path := folder / name).is_file()]
    if any(b"edgebuild.engine.loader" in path.read_bytes() for path in present):
        return
    # doit reads both files, so the other one will do.
    if not done.write(folder / "pyproject.toml", _as_toml(settings).encode()):
        done.advice.append(f"merge these settings into {folder / 'doit.cfg'}:\n{settings}")


def _as_toml(settings: str) -> str:
    parser = ConfigParser()
    parser.read_string(settings)
    lines = []
    for section in parser.sections():
        lines.append("[tool.doit]" if section == "GLOBAL" else f"\n[tool.doit.plugins.{section.lower()}]")
        lines += [f'{key} = "{value}"' for key, value in parser[section].items()]
    return "\n".join(lines) + "\n"


def _copy_samples(cases: Path, done: Scaffolding) -> None:
    # A wheel carries the samples inside the package; in a checkout they are its own cases.
    source = _HERE.parent / "samples"
    if not source.is_dir():
        source = _HERE.parent.parent / layout.CASES
    for sample in sorted(source.iterdir()):
        if (cases / sample.name).exists():  # mixing into a folder of the user's would change their case
            done.kept.append(cases / sample.name)
            continue
        for path in sorted(sample.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                content = path.read_bytes()
                if path.suffix == ".yml":
                    content = content.replace(EMULATED.encode(), usual_microcontroller().encode())
                done.write(cases / path.relative_to(source), content)
