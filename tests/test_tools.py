"""The versions of the tools that stages use."""

import importlib.metadata

from edgebuild.tools import package_version


def test_a_packages_version_is_the_one_that_python_gives():
    names = {distribution.name for distribution in importlib.metadata.distributions()}
    assert "doit" in names
    for name in names:
        assert package_version(name) == importlib.metadata.version(name), name
    assert package_version("no-such-package") is None


def test_a_package_in_the_older_format_has_a_version_too(tmp_path, monkeypatch):
    (tmp_path / "old_one.egg-info").mkdir()
    (tmp_path / "old_one.egg-info/PKG-INFO").write_text("Metadata-Version: 1.0\nName: old-one\nVersion: 3\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert package_version("old-one") == "3"
