"""Walks cases/ and says which folders are cases. One broken case never hides the others."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

from edgebuild.errors import InputError, describe_os_error
from edgebuild.formats import yamlfile
from edgebuild.project import layout, search, settings
from edgebuild.project.config import Config, read_config
from edgebuild.project.keys import budgets
from edgebuild.project.keys.variants import changed
from edgebuild.project.settings import Settings
from edgebuild.units import first_lines, format_names

_KINDS = re.compile(
    r"(?P<case>case\.ya?ml)|(?P<defaults>defaults\.ya?ml)|(?P<model>.*\.(onnx|tflite))"
    r"|(?P<profile>profiler_results.*\.ya?ml)|(?P<metis>DeviceType\..*\.json)|(?P<json>.*\.json)"
    r"|(?P<pytorch>.*\.(pt2|pt|pth|torchscript))|(?P<foreign>.*\.(keras|h5|hdf5|pb))"
    r"|(?P<misnamed>(cases|default)\.ya?ml|(case|defaults)\.ya?ml\.txt)",
    re.IGNORECASE | re.DOTALL,
)
_MAKES_A_CASE = ("case", "model", "profile", "metis")
_MOVE_METIS = "put Metis profiles directly into the case's folder"
_ANY_MODEL = ("*.onnx", "*.tflite", "*.ONNX", "*.TFLITE")


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    settings: Settings
    folder: str
    binaries: tuple[
        str, ...
    ] = ()  # the platforms that LLVM serves, less any with the name of one of its boards
    family: tuple[str, ...] = ()  # if its folder makes several cases: all their names

    @property
    def judged_on(self) -> tuple[str, ...]:
        """Lists the boards and platforms on which it is evaluated."""
        return (*self.settings.boards, *self.binaries) if self.settings.model else ()


@dataclass(frozen=True, slots=True)
class BrokenCase:
    name: str
    problem: str
    has_profiles: bool
    problem_code: str | None = None


@dataclass
class Discovery:
    cases: list[Case] = field(default_factory=list)
    broken: list[BrokenCase] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    config: Config = field(default_factory=Config)


@dataclass(slots=True)
class _Folder:
    path: str
    ancestors: tuple[tuple[int, int], ...]  # device and inode of this folder and those above
    subfolders: list[str] = field(default_factory=list)
    files: dict[str, list[str]] = field(default_factory=dict)  # by kind
    problem: str | None = None

    def all(self, kind: str) -> list[str]:
        return self.files.get(kind, [])

    def is_case(self) -> bool:
        """Says whether it is a case. A checkpoint alone may also lie in a folder that groups cases."""
        is_leaf = not self.subfolders and bool(self.all("pytorch") or self.all("foreign"))
        return is_leaf or any(kind in self.files for kind in _MAKES_A_CASE)

    def only(self, kind: str) -> str | None:
        found = self.all(kind)
        if len(found) > 1:
            raise InputError(f"{found[0]} and {found[1]} both give settings; keep one")
        return found[0] if found else None


def discover(root: str = layout.CASES, load: yamlfile.Load = yamlfile.load) -> Discovery:
    if not os.path.isdir(root):
        raise InputError(f"there is no {root}/ folder beside dodo.py; `edgebuild init` makes one")
    walk = _Walk(root, read_config(os.path.dirname(root), load), load)
    top = walk.scan(root, ())
    if top.problem:
        raise InputError(top.problem)
    for kind in _MAKES_A_CASE:
        for path in top.all(kind):
            walk.found.warnings.append(f"{path} belongs to no case; move it into a folder of its own")
    walk.group(top, {}, None)
    return walk.found


def discover_flat(root: str, config: Config, forced: dict[str, Any], leave_out: str) -> Discovery:
    """Makes each subfolder of `root` a case with the `forced` settings and a model at any depth."""
    walk = _Walk(root, config, yamlfile.load, forced)
    top = walk.scan(root, ())
    if top.problem:
        raise InputError(top.problem)
    top.subfolders = [path for path in top.subfolders if path != leave_out]
    walk.group(top, {}, None)
    return walk.found


class _Walk:
    def __init__(
        self, root: str, config: Config, load: yamlfile.Load, forced: dict[str, Any] | None = None
    ) -> None:
        self.root = root
        self.load = load
        self.found = Discovery(config=config)
        self.forced = forced or {}
        self.case_keys = settings.keys_for(self.found.config, settings.CASE_KEYS)
        self.defaults_keys = settings.keys_for(self.found.config, settings.DEFAULTS_KEYS)

    def scan(self, path: str, ancestors: tuple[tuple[int, int], ...]) -> _Folder:
        folder = _Folder(path, ancestors)
        try:
            status = os.stat(path)
            identity = (status.st_dev, status.st_ino)
            if identity in ancestors:
                self.found.warnings.append(f"{path} links to a folder above itself and is passed over")
                return folder
            folder.ancestors = (*ancestors, identity)
            for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
                if entry.name.startswith(".") or entry.name in ("__MACOSX", "__pycache__"):
                    continue
                if entry.is_dir():
                    folder.subfolders.append(entry.path)
                elif match := _KINDS.fullmatch(entry.name):
                    folder.files.setdefault(str(match.lastgroup), []).append(entry.path)
                elif entry.is_symlink() and not os.path.exists(entry.path):
                    self.found.warnings.append(f"{entry.path} is a link to nothing")
        except OSError as error:
            folder.problem = describe_os_error(error)
        for misnamed in folder.all("misnamed"):
            self.found.warnings.append(f"{misnamed} is not read; name it case.yml or defaults.yml")
        return folder

    def group(self, folder: _Folder, inherited: dict[str, Any], problem: str | None) -> None:
        """Finds the cases below a folder. `problem` is an error in a defaults file, which breaks them."""
        given: dict[str, Any] = {}
        try:
            if path := folder.only("defaults"):
                given = settings.read(path, self.defaults_keys, self.load)
        except InputError as error:
            problem = problem or str(error)
        for path in folder.all("pytorch") + folder.all("foreign"):
            self.found.warnings.append(f"{path} belongs to no case; move it into a folder of its own")
        flat = given.pop("flat", False) or bool(self.forced)
        values = {**inherited, **given}
        cases_before = len(self.found.cases)
        broken_before = len(self.found.broken)
        for path in folder.subfolders:
            child = self.scan(path, folder.ancestors)
            if flat or child.problem or child.is_case():
                self.case(child, values, problem)
            else:
                self.group(child, values, problem)
        if len(self.found.broken) > broken_before:  # the build fails already, and their boards are unknown
            return
        if problem and folder.all("defaults"):
            self.found.broken.append(BrokenCase(self.name(folder) or "defaults", problem, False))
        cases = self.found.cases[cases_before:]
        if cases and given.get("require") and not self.forced:
            self.check_default_budget(folder.all("defaults")[0], given["require"], cases)

    def check_default_budget(self, path: str, require: dict[str, Any], cases: list[Case]) -> None:
        """Reports the limits of a defaults file that none of the cases below it is judged by."""
        try:
            budgets.check_default_boards(path, require, _boards_of(cases))
        except InputError as error:
            self.found.broken.append(BrokenCase(layout.encode(path[len(self.root) + 1 :]), str(error), False))
            return
        heirs = [case for case in cases if case.settings.require is require]
        if replaced := budgets.unjudged(require, _boards_of(heirs)):
            self.found.warnings.append(
                f"{path}: `require` is never judged for {format_names(replaced)}, since a nearer `require` "
                "replaces it whole in every case that it fits; repeat the limits there, or remove them"
            )
        if any(case.settings.boards for case in cases):
            self.spare_binaries(path, require, heirs)

    def spare_binaries(self, path: str, require: dict[str, Any], heirs: list[Case]) -> None:
        """Keeps limits that a defaults file gives for boards from the cases that have only binaries."""
        named = {
            key: limits
            for key, limits in require.items()
            if budgets.is_target(limits) or key == budgets.THROUGHPUT
        }
        spared = [case for case in heirs if case.judged_on and not case.settings.boards and named != require]
        for case in spared:
            case.settings.require = named
        if names := [case.name for case in spared if named.keys().isdisjoint(case.binaries)]:
            self.found.warnings.append(
                f"{path}: `require` is for boards, and does not judge the binaries of {format_names(names)}; "
                "give limits under a platform's name, or give those cases a `require` of their own"
            )

    def name(self, folder: _Folder) -> str:
        return layout.encode(folder.path[len(self.root) + 1 :])

    def binaries(self, given: Settings) -> tuple[str, ...]:
        platforms = self.found.config.platforms
        names = () if self.forced else given.platforms
        return tuple(name for name in names if "command" not in platforms[name] and name not in given.boards)

    def case(self, folder: _Folder, inherited: dict[str, Any], problem: str | None) -> None:
        try:
            if problem := problem or folder.problem:
                raise InputError(problem)
            named = self.settle(folder, inherited)
            family = tuple(named) if len(named) > 1 else ()
            cases = [
                Case(name, given, folder.path, self.binaries(given), family) for name, given in named.items()
            ]
            for require in (case.settings.require for case in cases if not self.forced):
                if require and require is not inherited.get("require"):
                    judged = [case for case in cases if case.settings.require is require]
                    budgets.check_boards(folder.path, require, sorted(_boards_of(judged)))
            self.found.cases += cases
        except InputError as error:
            has_profiles = "profile" in folder.files or "metis" in folder.files
            self.found.broken.append(BrokenCase(self.name(folder), str(error), has_profiles, error.code))

    def inside(self, folder: _Folder) -> list[_Folder]:
        below = [self.scan(path, folder.ancestors) for path in folder.subfolders]
        return [folder, *(inner for child in below for inner in self.inside(child))]

    def settle(self, folder: _Folder, inherited: dict[str, Any]) -> dict[str, Settings]:
        """Works out the settings of a case and of its variants, by name, from its files and its defaults."""
        folders = self.inside(folder)
        if nested := _all_files(folders[1:], "case"):
            raise InputError(
                f"{nested[0]} lies inside the case {folder.path}, and cases cannot nest; "
                "move it out, or move the outer case's files into a folder of their own"
            )
        values = dict(inherited)
        if own := folder.only("case"):
            values.update(settings.read(own, self.case_keys, self.load))
        taken: set[str] = set()
        named = {
            name: self.complete(folders, own, taken) for name, own in self.variants(folder, values).items()
        }
        if any(given.model or not self.finds_own_model(given) for given in named.values()):
            self.account_for_files(folders, list(named.values()), taken)
        return named

    def variants(self, folder: _Folder, values: dict[str, Any]) -> dict[str, dict[str, Any]]:
        """Returns what each case of a folder is given. A matrix takes the place of the plain case."""
        case, listed, matrix = self.name(folder), values.pop("variants", {}), values.pop("matrix", {})
        if self.forced or not (listed or matrix):
            return {case: values}
        found = {} if matrix else {case: values}
        for variant, changes in (*matrix.items(), *listed.items()):
            name = layout.variant_name(case, variant)
            if name in found or os.path.lexists(layout.variant_name(folder.path, variant)):
                raise InputError(f"{folder.path}: there would be two cases {layout.decode(name)}; rename one")
            found[name] = changed(values, changes)
        return found

    def finds_own_model(self, given: Settings) -> bool:
        """Says whether a case has only outside compilers that each find a model of their own, by its name."""
        platforms = self.found.config.platforms
        return bool(given.platforms) and all(platforms[name].get("model") for name in given.platforms)

    def complete(self, folders: list[_Folder], values: dict[str, Any], taken: set[str]) -> Settings:
        """Adds what a case's files say to its settings, and to `taken` the models of outside compilers."""
        folder = folders[0]
        values = self.values(folder, values)
        result = Settings(**values)
        result.profiles = {} if self.forced else {**dict.fromkeys(folder.all("profile")), **result.profiles}
        if folder.all("metis") and not self.forced:
            result.metis = (*folder.all("metis"), *folder.all("json"))
        if self.finds_own_model(result) and not values.get("boards"):
            result.model = None
            result.boards = ()
            return result
        platforms = self.found.config.platforms
        theirs = [pattern for name in result.platforms for pattern in platforms[name].get("model", ())]
        taken.update(
            path for path in _all_files(folders, "model") if search.is_match(os.path.basename(path), theirs)
        )
        if result.model is None and self.forced:
            result.model = search.find(folder.path, _ANY_MODEL, "model")
        elif result.model is None:
            result.model = _only_model(folder, taken)
        return result

    def values(self, folder: _Folder, given: dict[str, Any]) -> dict[str, Any]:
        """Adds the forced settings, the file that `config` names, and the default name."""
        values = {**given, **self.forced}
        if "config" in values:
            from edgebuild.project.keys.sima_config import apply_config  # few projects need it

            self.found.warnings += apply_config(values, folder.path, bool(folder.all("model")))
        if "name" not in values:
            values["name"] = settings.identifier(os.path.basename(folder.path))
        return values

    def account_for_files(self, folders: list[_Folder], cases: list[Settings], taken: set[str]) -> None:
        """Warns of the files that a case does not use, and refuses a case that uses none."""
        used = {path for case in cases for path in (case.model, *case.profiles)} | taken
        unused = [path for path in _all_files(folders, "model", "profile") if path not in used]
        lost = [inner.all("metis")[0] for inner in folders[1:] if inner.all("metis")]
        if not any(case.model or case.profiles or case.metis for case in cases):
            raise InputError(f"{folders[0].path}: nothing to build; {_advice(unused, lost)}")
        self.found.warnings += first_lines(f"{path} is not read; {_MOVE_METIS}" for path in lost)
        self.found.warnings += first_lines(
            f"{path} is used by nothing; name it in the case's case.yml or give it a case of its own"
            for path in unused
        )
        for path in _all_files(folders, "defaults"):
            self.found.warnings.append(f"{path} lies inside a case and is not read; use case.yml there")


def _boards_of(cases: list[Case]) -> set[str]:
    return {board for case in cases for board in case.judged_on}


def _all_files(folders: list[_Folder], *kinds: str) -> list[str]:
    return [path for folder in folders for kind in kinds for path in folder.all(kind)]


def _only_model(folder: _Folder, taken: set[str]) -> str | None:
    models = [path for path in folder.all("model") if path not in taken] or folder.all("model")
    if not models and not (folder.all("profile") or folder.all("metis")):
        # What is not a model that can be read is named as such by the first task.
        models = folder.all("pytorch") or folder.all("foreign")[:1]
    if len(models) > 1:
        names = ", ".join(os.path.basename(path) for path in models)
        raise InputError(
            f"{folder.path}: holds several models ({names}); choose one with `model:` in case.yml"
        )
    return models[0] if models else None


def _advice(unused: list[str], lost: list[str]) -> str:
    if unused:
        return f"to use {unused[0]}, name it in case.yml"
    if lost:
        return f"to use {lost[0]}, {_MOVE_METIS}"
    return "add a model (.onnx, .tflite) or a profiler_results.yml"
