"""While a step takes times on this machine, the build's other steps stand still."""

import time

from edgebuild import quiet
from edgebuild.plan.stages import INSPECT

# The case `busy` has a program in a session of its own write to a file, until `timed` has watched that.
STAGE = """\
import pathlib, subprocess
from edgebuild import quiet
beats, done = pathlib.Path("beats"), pathlib.Path("done")
if "busy" in str(job.inputs["model"]):
    loop = "until [ -e done ]; do echo >> beats; sleep 0.01; done"
    subprocess.run(["sh", "-c", loop], start_new_session=True)
else:
    def growth():
        before = beats.stat().st_size
        time.sleep(0.3)
        return beats.stat().st_size - before
    while not beats.exists():
        time.sleep(0.01)
    with quiet.alone():
        time.sleep(0.05)
        inside = growth()
    while not (after := growth()):
        pass
    done.write_text(str(inside))
real(job)
"""


def test_other_steps_and_their_programs_are_paused_and_go_on(project):
    project.add_model("busy")
    project.add_model("timed")
    project.replace_stage(INSPECT, STAGE)
    assert project.doit("-n", "2", "inspect").built == {"inspect:busy", "inspect:timed"}
    assert (project / "done").read_text() == "0"


def test_a_pause_does_not_count_against_time_limits(monkeypatch):
    now = [time.monotonic()]
    monkeypatch.setattr(quiet.time, "monotonic", lambda: now[0])
    clock = type(quiet.clock)()
    start = clock()
    for gap in (0.1, 0.1, 60, 0.1):
        now[0] += gap
        end = clock()
    assert round(end - start, 3) == 0.4
