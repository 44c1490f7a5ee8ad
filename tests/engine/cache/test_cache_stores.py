"""Damaged entries, a real S3 server, and stores that cannot be reached."""

import hashlib
import io
import json
import random
import socket
import threading
import time
import zipfile

import pytest

from edgebuild.engine.cache import entry, heartbeat, stores
from edgebuild.plan.stages import LAYERS
from edgebuild.project.keys.sharing import CacheSettings
from tests.support.services import HOST, S3, Meter, free_ports, s3_variables

ALL = {"layers:a", "layers:b", "models", "device_types"}


@pytest.fixture
def two_cases(project):
    for name in "ab":
        project.add_profile(name)


def sealed(key, facts, *contents):
    """An entry as someone who knows the format would forge it."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("entry.json", json.dumps(facts))
        for number, content in enumerate(contents):
            archive.writestr(f"files/{number}", content)
    return hashlib.sha256(key.encode() + buffer.getvalue()).hexdigest().encode() + b"\n" + buffer.getvalue()


def forged(*names, **more):
    facts = {"files": [[name, False] for name in names], "warnings": [], "figures": {}, **more}
    return lambda key, content, other: sealed(key, facts, *["forged"] * len(names))


def rewritten(key, content, other):
    """A sound archive with another output in it, under the old digest."""
    return content[:65] + forged("layers.json")(key, content, other)[65:]


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda key, content, other: content[:-20], "does not match its digest"),
        (rewritten, "does not match its digest"),
        (lambda key, content, other: other, "does not match its digest"),
        (forged("layers.json", "../../../../../escaped"), "holds other files"),
        (forged("layers.json", warnings=3), "is not in this format"),
    ],
    ids=["truncated", "tampered", "swapped", "escaping", "malformed"],
)
def test_damage_gives_one_warning_and_is_mended(project, two_cases, tmp_path, damage, fault):
    project.env["EDGEBUILD_CACHE"] = str(tmp_path / "cache")
    project.doit()
    files = list(tmp_path.glob("cache/*/layers/*/*"))
    contents = [file.read_bytes() for file in files]
    for file, content, other in zip(files, contents, contents[::-1], strict=True):
        file.write_bytes(damage(file.parent.name + file.name, content, other))
    other = project.clone("other")
    result = other.doit()
    (warning,) = result.warnings
    assert fault in warning and "and 1 more" in warning
    assert result.built == {"layers:a", "layers:b"} and other.bytes() == project.bytes()
    assert not list(tmp_path.rglob("escaped"))
    result = project.clone("third").doit()
    assert (result.cached, result.warnings) == (ALL, [])


def unpack(tmp_path, content, folder="task/out"):
    (tmp_path / "entry").write_bytes(content)
    return entry.unpack(str(tmp_path / "entry"), "key", str(tmp_path / folder), lambda _: True, lambda: None)


@pytest.mark.parametrize(
    "names", [["../x"], ["a/../../x"], ["{}/x"], ["a//x"], [""], ["x\0"], [3], ["a", "a"], ["a", "a/b/c"]]
)
def test_no_name_leads_out_of_the_folder(tmp_path, names):
    names = [name.format(tmp_path) if isinstance(name, str) else name for name in names]
    with pytest.raises(entry.DamagedError):
        unpack(tmp_path, forged(*names)("key", b"", b""))
    assert not list(tmp_path.rglob("x"))


def test_any_files_come_back_and_any_change_is_noticed(tmp_path):
    choose = random.Random(0)
    files = {
        name: choose.randbytes(size) for name, size in [("empty", 0), ("a b/\udcff\n", 9), ("large", 2**21)]
    }
    for name, content in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(content)
    digests = {name: hashlib.sha256(content).hexdigest()[:32] for name, content in files.items()}
    packing = (str(tmp_path / "packed"), "key", {"figures": 1}, str(tmp_path / "in"), digests, lambda: None)
    entry.pack(*packing)
    whole = (tmp_path / "packed").read_bytes()
    assert unpack(tmp_path, whole)["figures"] == 1
    assert {name: (tmp_path / "task/out" / name).read_bytes() for name in files} == files
    for at in (0, 64, 65, len(whole) - 1, *choose.sample(range(len(whole)), 20)):
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            with pytest.raises(entry.DamagedError):
                unpack(tmp_path, content, "never")
    assert not (tmp_path / "never").exists()
    (tmp_path / "in/empty").write_text("edited after the task")
    with pytest.raises(entry.ChangedError):
        entry.pack(*packing)


@pytest.mark.parametrize("form", ["{}", "local://{}"])
def test_an_entry_that_is_being_written_is_not_seen(tmp_path, form):
    store, name = (
        stores.open_store(CacheSettings(form.format(tmp_path / "cache"))),
        stores.name_for("s", "0" * 64),
    )
    for version in "01":
        (tmp_path / version).write_text(version * 3 * 2**20)
    seen = []

    def read():
        store.get(name, str(tmp_path / "read"), lambda: None)
        seen.append((tmp_path / "read").read_text() == "0" * 3 * 2**20)

    store.put(name, str(tmp_path / "0"), lambda: None)
    store.put(name, str(tmp_path / "1"), read)
    read()
    assert seen == [True] * (len(seen) - 1) + [False] and (len(seen) > 3 or form != "{}")
    assert [(item.name, item.size) for item in store.items()] == [(name, 3 * 2**20)]


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    server = S3(tmp_path_factory.mktemp("s3"))
    yield server
    server.stop()


@pytest.mark.long
def test_on_a_real_s3_server(project, two_cases, s3):
    bucket = s3.make_bucket("models")
    project.add_model_with_weights("c", "boards: []\nplatforms: []")
    project.env.update(s3_variables(s3.port), EDGEBUILD_CACHE="s3://models/ci")
    builds = [(clone, clone.start("-a")) for clone in (project, project.clone("twin"))]
    assert [clone.finish(process, 0).warnings for clone, process in builds] == [[], []]

    reader = project.clone("reader")
    reader.env.update(s3_variables(s3.port, "reader"), EDGEBUILD_CACHE="")
    endpoint = reader.env.pop("FSSPEC_S3_ENDPOINT_URL")
    settings = (
        f"location: 's3://models/ci', read_only: true, options: {{endpoint_url: '{endpoint}', anon: false}}"
    )
    reader.write("edgebuild.yml", f"cache: {{{settings}}}")
    result = reader.doit()
    assert (result.built, result.warnings) == (set(), []) and reader.bytes() == project.bytes()

    (name,) = bucket.find("models/ci/edgebuild-1/models")
    bucket.pipe(name, bucket.cat(name)[:100])
    reader.env["EDGEBUILD_CACHE_READ_ONLY"] = "no"
    reader.doit("clean")
    result = reader.doit()
    assert result.built == {"models"}
    assert "cannot be written to" in result.warnings[0] and "is damaged" in result.warnings[1]

    assert ["total", "8"] in [line.split()[:2] for line in project.edgebuild("cache", "stats").splitlines()]
    assert "8 removed" in project.edgebuild("cache", "prune", "--max-size", "0")
    assert bucket.find("models") == ["models/ci/edgebuild-1/README"]

    project.env["EDGEBUILD_CACHE"] = "s3://no-such-bucket"
    project.env["AWS_SECRET_ACCESS_KEY"] = "wrong"
    project.doit("clean")
    assert len(project.doit().warnings) == 1


def test_keys_given_outright_are_read_without_s3fs_from_the_s3_server(project, two_cases, s3):
    s3.make_bucket("light")
    project.env.update(s3_variables(s3.port), EDGEBUILD_CACHE="s3://light/a b/")
    project.doit()
    reader = project.clone("reader")
    reader.write("dodo.py", (project / "dodo.py").read_text() + "import sys\nsys.modules['s3fs'] = None\n")
    reader.env.update(project.env)
    result = reader.doit()
    assert (result.built, result.warnings) == (set(), []) and reader.bytes() == project.bytes()

    reader.doit("clean")
    reader.env["AWS_PROFILE"] = "known to s3fs alone"
    assert "S3 needs the extra" in reader.doit().warnings[0]


def test_prune_counts_only_what_is_gone_from_the_s3_server(project, two_cases, s3):
    s3.make_bucket("guarded")
    project.env.update(s3_variables(s3.port), EDGEBUILD_CACHE="s3://guarded")
    project.doit()
    project.env.update(s3_variables(s3.port, "reader"))
    output = project.edgebuild("cache", "prune", "--max-size", "0", status=1)
    assert "0 removed (0 B), 4 kept" in output and "refused to delete 4" in output


@pytest.mark.long
def test_a_slow_upload_reaches_the_s3_server(project, s3):
    """The entry takes twice the time limit to arrive."""
    bucket, link = s3.make_bucket("distant"), Meter(s3.port, bytes_per_second=100_000)
    project.add_profile("a")
    project.replace_stage(LAYERS, "(job.out / 'layers.json').write_bytes(os.urandom(800_000))")
    project.write("edgebuild.yml", "cache: {location: 's3://distant', timeout: 4 s}")
    project.env.update(s3_variables(link.port))
    warnings = project.doit("layers").warnings
    link.close()
    assert warnings == []
    assert bucket.du("distant/edgebuild-1/layers") > 800_000


@pytest.mark.parametrize(("answers", "size"), [(False, 10**9), (True, 0)], ids=["silent", "stuck"])
def test_a_transfer_that_cannot_be_moving_gives_no_sign_of_life(answers, size):
    ticks, answered = [], threading.Event()
    with heartbeat.beating(lambda: answers or answered.wait(), lambda: ticks.append(1), 0.01, lambda: size):
        time.sleep(0.1)
        assert ticks == []
    answered.set()


@pytest.mark.parametrize("fault", ["refused", "silent", "a file", "unknown"])
def test_a_store_that_cannot_be_reached(project, two_cases, fault):
    location = {"a file": "dodo.py", "unknown": "nosuch://me:hidden@place/x?token=hidden"}.get(
        fault, "s3://bucket"
    )
    project.write("edgebuild.yml", f"cache: {{location: '{location}', timeout: 3 s}}")
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1] if fault == "silent" else free_ports(1)[0]
        project.env.update(s3_variables(port))
        result = project.doit()
    (warning,) = result.warnings
    assert "cannot be used" in warning and result.built == ALL and "hidden" not in result.output
    assert fault != "silent" or "no answer within 3 s" in warning
