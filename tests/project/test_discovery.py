"""Which folders are cases, and what their settings mean."""

import codecs
import os
from pathlib import Path

import pytest

from edgebuild.project.discovery import discover


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(files):
        for name, content in (dict.fromkeys(files, "") if isinstance(files, list) else files).items():
            file = Path("cases", name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        return discover()

    return make


def settings(tree, text):
    found = tree({"a/m.onnx": "", "a/case.yml": text})
    assert not found.broken
    return found.cases[0].settings


def test_cases_and_groups(tree):
    found = tree(
        [
            *("audio/kws/kws.tflite", "audio/kws/notes/readme.txt", "audio/readme.txt"),
            *("b/M.ONNX", "b/._M.ONNX", "p/Profiler_Results_pi.YAML", ".hidden/m.onnx"),
        ]
    )
    assert [case.name for case in found.cases] == ["audio/kws", "b", "p"]
    assert (found.broken, found.warnings) == ([], [])


def test_the_nearest_setting_wins_and_paths_follow_their_file(tree):
    found = tree(
        {
            "defaults.yml": "trials: 3\nseed: 1\nboards: [qemu-m4]",
            "g/defaults.yaml": "seed: 2\ndata: test.npz",
            "g/test.npz": "",
            "g/a/case.yml": "trials: 5",
            "g/a/m.onnx": "",
        }
    )
    given = found.cases[0].settings
    assert (given.trials, given.seed, given.boards, given.data) == (
        5,
        2,
        ("qemu-m4",),
        {"path": "cases/g/test.npz"},
    )


def test_flat_makes_every_subfolder_a_case(tree):
    found = tree({"defaults.yml": "flat: yes", "a/m.onnx": "", "b/deep/m.onnx": "", "c/readme.txt": ""})
    assert [case.name for case in found.cases] == ["a"]
    assert [case.name for case in found.broken] == ["b", "c"]
    assert "nothing to build; to use cases/b/deep/m.onnx" in found.broken[0].problem


def test_nothing_is_lost_in_silence(tree):
    found = tree(["stray.onnx", "a/m.onnx", "a/old/n.onnx", "a/cases.yml", "b/m.onnx", "b/inner/case.yml"])
    assert [warning.split()[0] for warning in found.warnings] == [
        "cases/stray.onnx",
        "cases/a/cases.yml",
        "cases/a/old/n.onnx",
    ]
    assert "cases/b/inner/case.yml lies inside the case cases/b" in found.broken[0].problem


def test_a_link_in_a_circle_ends(tree):
    tree(["a/m.onnx"])
    os.symlink("..", "cases/a/up")
    assert [case.name for case in discover().cases] == ["a"]


@pytest.mark.parametrize(
    ("folder", "task", "symbol"),
    [
        ("lr=0.1@v:2*50%", "lr%3D0.1%40v%3A2%2A50%25", "lr_0_1_v_2_50"),
        ("3d net", "3d net", "model_3d_net"),
        ("größe", "größe", "groe"),
        ("模型", "模型", "model"),
    ],
)
def test_names(tree, folder, task, symbol):
    (case,) = tree([f"{folder}/m.onnx"]).cases
    assert (case.name, case.settings.name) == (task, symbol)


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("tolerance: 1e-4", "tolerance", 0.0001),
        ("name: no", "name", "no"),
        ("trials: 010", "trials", 10),
        ("trials: '7'", "trials", 7),
        ("Trials: 1_000", "trials", 1000),
        ("timeout: 1.5 min", "timeout", 90),
        ("boards: QEMU-M4", "boards", ("qemu-m4",)),
        ("boards: [host, host]", "boards", ("host",)),
        ("boards: []", "boards", ()),
        ("model: .\\M.onnx", "model", "cases/a/m.onnx"),
        ("<<: {seed: 5, trials: 2}\nseed: 6", "seed", 6),
        ("dims:\n\xa0\xa0batch: 2", "dims", {"batch": 2}),
        ("# only a comment", "trials", 10),
        ("---\nseed: 3\n...\n", "seed", 3),
    ],
)
def test_values_are_read_as_meant(tree, text, key, value):
    assert getattr(settings(tree, text), key) == value


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_files_as_editors_save_them(tree, encoding, newline):
    given = settings(tree, codecs.encode(f"trials: 4  # café{newline}seed: 9{newline}", encoding))
    assert (given.trials, given.seed) == (4, 9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\ntrails: 3", "case.yml:2: unknown key 'trails'; did you mean 'trials'?"),
        ("boards:\n- host\n- qemu_m4", "case.yml:3: unknown board 'qemu_m4'; did you mean 'qemu-m4'?"),
        ("trials: 0", "case.yml:1: trials must be a whole number from 1 to 100000, found '0'"),
        ("trials: no", "trials must be a whole number from 1 to 100000, found 'no'"),
        ("trials: 48KB", "found '48KB'"),
        ("timeout: 48 KiB", "timeout must be a time such as"),
        ("trials:", "found nothing"),
        ("seed: 1\nseed: 2", "case.yml:2: 'seed' is given twice, first on line 1"),
        ("seed: 1\nSeed: 2", "case.yml:2: 'seed' is given twice"),
        ("model: n.onnx", "case.yml:1: model names 'n.onnx', which does not exist; did you mean 'm.onnx'?"),
        ("model: .", "names the folder"),
        ("name: 'x; rm'", "name must be a C identifier"),
        ("dims:\n\tbatch: 1", "case.yml:2: not valid YAML"),
        ("- trials", "must be a mapping"),
        ("seed: 1\n---\nseed: 2", "a second YAML document"),
        ("flat: true", "unknown key 'flat'"),
        ("seed: !!python/object/apply:os.getpid []", "is not allowed"),
        pytest.param("dims: " + "[" * 40 + "]" * 40, "nested more than 32 levels", id="deep"),
        pytest.param("dims: " + "[" * 200_000, "nest", id="deeper than the parser goes"),
        pytest.param("#" * 2**20 + "\n", "over the limit of 1.0 MiB", id="large"),
        pytest.param(
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "more than 2,000,000 values",
            id="aliases",
        ),
    ],
)
def test_a_mistake_breaks_its_own_case_only(tree, text, message):
    found = tree({"a/m.onnx": "", "a/case.yml": text, "b/m.onnx": ""})
    assert message in found.broken[0].problem
    assert [case.name for case in found.cases] == ["b"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"g/a/m.onnx": "", "g/a/n.tflite": ""}, "holds several models (m.onnx, n.tflite)"),
        ({"g/a/case.yml": ""}, "nothing to build"),
        ({"g/a/m.onnx": "", "g/a/case.yml": "", "g/a/case.yaml": ""}, "both give settings"),
        ({"g/a/m.onnx": "", "g/defaults.yml": "sead: 1"}, "cases/g/defaults.yml:1: unknown key 'sead'"),
    ],
)
def test_a_folder_that_cannot_be_built(tree, files, message):
    (broken,) = tree(files).broken
    assert broken.name == "g/a"
    assert message in broken.problem
