"""After any sequence of edits, a build equals a clean one, and nothing unaffected ran."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from tests.support.project import Project, profile, small_tflite
from tests.support.reports import reports_without_times

NAMES = st.sampled_from(["a", "b", "g/c", "g/d e"])
PICK = st.integers(0, 999)
# What each part of a case can affect, written down apart from the plan.
AFFECTS = {
    "model": {"inspect", "reference", "compile", "codegen", "firmware", "evaluate"},
    "profile": {"layers"},
    "trials": {"reference", "evaluate"},
    "seed": {"reference", "evaluate"},
    "name": {"compile", "codegen", "firmware", "evaluate"},
    "optimize": {"codegen", "firmware", "evaluate"},
    "comment": set(),
}
VARIANTS = [{}, {"v": {"optimize": "ram"}}, {"v": {"seed": "2"}, "w": {"optimize": "ram"}}]
SETTINGS = {
    "trials": ["1", "2", "3"],
    "seed": ["1", "2"],
    "name": ["one", "two"],
    "optimize": ["speed", "flash"],
    "comment": ["x", "y"],
    "variants": [json.dumps(variants) for variants in VARIANTS],
}
EDIT = st.tuples(
    st.sampled_from(
        [
            "model",
            "profile",
            "setting",
            "setting",
            "variants",
            "add",
            "remove",
            "rename",
            "damage",
            "damage",
            "break",
            "touch",
        ]
    ),
    PICK,
    PICK,
    NAMES,
    st.booleans(),
)


class Edits(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.project = Project(self.root / "edited")
        self.cases = {}
        self.built_from = {}  # each case as it was at the last build
        self.damaged = set()
        for name in ("a", "g/c"):
            self.add(name, 0)
        self.cases["a"]["variants"] = SETTINGS["variants"][1]
        self.save("a", False)
        self.project.doit()
        self.built_from = self.with_variants()

    def teardown(self):
        shutil.rmtree(self.root)

    def with_variants(self):
        found = {}
        for name, parts in self.cases.items():
            found[name] = dict(parts)
            for variant, changes in json.loads(parts.get("variants", "{}")).items():
                found[f"{name}+{variant}"] = parts | changes
        return found

    def add(self, name, number):
        self.cases[name] = {
            "model": small_tflite(number % 3),
            "profile": profile(name),
            "trials": "1",
            "name": "one",
        }
        self.save(name, False)

    def save(self, name, keep_time):
        parts = self.cases[name]
        lines = [f"{'# ' * (key == 'comment')}{key}: {parts[key]}\n" for key in SETTINGS if key in parts]
        for file, content in [
            ("m.tflite", parts["model"]),
            ("profiler_results.yml", parts["profile"]),
            ("case.yml", "".join(lines)),
        ]:
            path = self.project / "cases" / name / file
            before = path.stat() if path.exists() else None
            self.project.write(path, content)
            if before and keep_time:
                os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def edit(self, kind, which, number, other, keep_time):
        name = sorted(self.cases)[which % len(self.cases)]
        parts = self.cases[name]
        if kind == "model":
            parts["model"] = small_tflite(number % 3)
        elif kind == "profile":
            parts["profile"] = profile(name, memory=number % 9 + 0.5)
        elif kind in ("setting", "variants"):
            key = kind if kind in SETTINGS else list(SETTINGS)[number % len(SETTINGS)]
            parts[key] = SETTINGS[key][which % len(SETTINGS[key])]
        elif kind == "break":
            key = ["model", "profile", "trials"][number % 3]
            parts[key] = "[" if key != "trials" else "many"
        elif kind == "damage":
            self.damage(number, keep_time)
        elif kind == "add" and other not in self.cases:
            self.add(other, number)
        elif kind == "remove" and len(self.cases) > 1:
            del self.cases[name]
            shutil.rmtree(self.project / "cases" / name)
        elif kind == "rename" and other not in self.cases:
            self.cases[other] = self.cases.pop(name)
            (self.project / "cases" / other).parent.mkdir(exist_ok=True)
            (self.project / "cases" / name).rename(self.project / "cases" / other)
        if name in self.cases:
            self.save(name, keep_time)

    def damage(self, number, keep_time):
        names = sorted(self.project.outputs_on_disk())
        if not names:
            return
        name = names[number % len(names)]
        file = self.project / "build" / name
        before = file.stat()
        if keep_time:
            file.write_bytes(bytes(before.st_size))
            os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        else:
            file.unlink()
        stage, _, case = str(Path(name).parent).partition("/")
        self.damaged.add(f"{stage}:{case.replace('/host', '@host')}" if case else name.removesuffix(".yml"))

    def may_run(self, task):
        stage, _, case = task.removesuffix("@host").partition(":")
        if task in self.damaged:
            return True
        cases = self.with_variants()
        if stage in ("models", "device_types"):
            return cases.keys() != self.built_from.keys() or any(
                self.may_run(f"layers:{name}") or self.changed(name, "trials") for name in cases
            )
        before = self.built_from.get(case)
        if before is None or (before["trials"] == "many" and cases[case]["trials"] != "many"):
            return True
        return any(stage in stages and self.changed(case, key) for key, stages in AFFECTS.items())

    def changed(self, case, key):
        return self.built_from[case].get(key) != self.with_variants()[case].get(key)

    @rule(edits=st.lists(EDIT, min_size=1, max_size=4))
    def edit_and_build(self, edits):
        for edit in edits:
            self.edit(*edit)
        result = self.project.doit(status=None)
        assert [task for task in result.built | result.cached if not self.may_run(task)] == []
        self.built_from, self.damaged = self.with_variants(), set()

        self.project.doit("clean", "--removed")
        clean = self.project.clean_build(Path(tempfile.mkdtemp(dir=self.root)))
        assert self.project.outputs() == clean.outputs()
        assert reports_without_times(self.project) == reports_without_times(clean)


@pytest.mark.parametrize("number", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, 6))])
def test_random_edits(number):
    how = settings(
        max_examples=3 if number else 1,
        stateful_step_count=5 if number else 3,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(number)(type("Seeded", (Edits,), {})), settings=how)
