"""The `edgebuild` command learns what became of a run from its events, whatever the run prints."""

import pytest

from edgebuild.cli.driving import run_doit
from edgebuild.errors import EdgebuildError


@pytest.fixture
def built(project):
    project.add_profile("a")
    project.doit()
    return project


def test_what_the_user_prints_is_not_taken_for_news(built, capsys):
    built.extend_dodo("print('ERROR: mine\\nnotice: mine\\nbuilt   mine')")
    built.write("build/.edgebuild/state.sqlite", "damaged" * 100)
    report = run_doit(built.folder, ["layers"], progress=True)
    assert [(task["name"], task["status"]) for task in report["tasks"]] == [("layers:a", "built")]
    notice, line = capsys.readouterr().err.splitlines()
    assert notice.startswith("notice: discarding build/.edgebuild/state.sqlite")
    assert line.startswith("built   layers:a")


def test_an_error_arrives_as_it_was_raised(built):
    with pytest.raises(EdgebuildError) as raised:
        run_doit(built.folder, ["layers:b"])
    assert str(raised.value) == "no task matches 'layers:b'; did you mean 'layers:a'?"


def test_an_earlier_report_does_not_pass_for_that_of_a_run_that_died(built):
    built.extend_dodo("import os; os.write(2, b'last words'); os._exit(1)")
    with pytest.raises(EdgebuildError, match="doit ended with status 1\nlast words"):
        run_doit(built.folder, [])


def test_programs_that_a_run_starts_do_not_see_the_pipe(built):
    built.extend_dodo("def task_env(): return {'actions': ['env > seen']}")
    run_doit(built.folder, ["env"])
    seen = (built / "seen").read_text()
    assert "PATH=" in seen
    assert "EDGEBUILD_EVENTS" not in seen
