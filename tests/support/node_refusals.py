"""The list of ONNX's node tests that edgebuild refuses.

`python -m tests.support.node_refusals` brings the list up to date. It drops the tests that are now
accepted, and adds those now refused under the reason UNSORTED, for you to move or to fix.
"""

import tempfile
import warnings
from pathlib import Path

import onnx
import yaml

from tests.support import node_cases

FILE = Path(__file__).with_suffix(".yml")
HEADING = """\
# ONNX's node tests that edgebuild refuses, by reason. A test fails if this list is wrong in either direction.
# Each runs in two modes: with its inputs as they are, and with all but the first made constant.
# `python -m tests.support.node_refusals` brings the list up to date.
"""
UNSORTED = "UNSORTED"
BOTH = "in_both_modes"
# The section for those that are refused in one mode only, by whether that mode makes the weights constant.
ONLY = {False: "only_as_they_are", True: "only_with_constant_weights"}


class Refusals:
    def __init__(self, file=FILE):
        self.file = file
        self.content = yaml.safe_load(file.read_text())

    @property
    def is_of_installed_onnx(self):
        return self.content["onnx"] == onnx.__version__

    def names(self, with_weights):
        return self._names_in(BOTH) | self._names_in(ONLY[with_weights])

    def reasons(self):
        return {reason for section in (BOTH, *ONLY.values()) for reason in self.content[section]}

    def _names_in(self, section):
        return {name for names in self.content[section].values() for name in names}

    def check(self, outcomes, with_weights):
        """Raises unless the list foretold `outcomes`: for each test's name its refusal, or None."""
        listed, faults = self.names(with_weights), []
        for name, refusal in outcomes.items():
            if refusal is None and name in listed:
                faults.append(f"{name} is listed as refused, but is accepted")
            elif refusal and name not in listed:
                if self._is_newer(name):
                    warnings.warn(f"{name} is newer than {self.file.name}, and refused", stacklevel=2)
                else:
                    faults.append(f"{name} is not listed, but is refused: {refusal}")
        assert not faults, "\n".join([*faults, self._advice()])

    def _is_newer(self, name):
        """Says whether a test uses an opset that did not exist when the list was made."""
        opsets = node_cases.all_cases()[name].model.opset_import
        return any(opset.version > self.content["opset"] for opset in opsets if not opset.domain)

    def _advice(self):
        advice = "If that is as it should be, run `python -m tests.support.node_refusals`."
        if self.is_of_installed_onnx:
            return advice
        return (
            f"The list is of onnx {self.content['onnx']}, and onnx {onnx.__version__} is installed, "
            f"which may have other tests. {advice}"
        )

    def update(self, as_they_are, with_constant_weights):
        """Rewrites the file, given the names that are refused in each mode."""
        sections = {
            BOTH: as_they_are & with_constant_weights,
            ONLY[False]: as_they_are - with_constant_weights,
            ONLY[True]: with_constant_weights - as_they_are,
        }
        for section, refused in sections.items():
            groups = {reason: refused & set(names) for reason, names in self.content[section].items()}
            groups[UNSORTED] = groups.get(UNSORTED, set()) | (refused - self._names_in(section))
            self.content[section] = {reason: sorted(names) for reason, names in groups.items() if names}
        self.content.update(onnx=onnx.__version__, opset=onnx.defs.onnx_opset_version())
        self.file.write_text(HEADING + yaml.safe_dump(self.content, sort_keys=False, width=110))


def _refused_now(with_weights):
    with tempfile.TemporaryDirectory() as folder:
        cases = node_cases.all_cases().values()
        return {case.name for case in cases if node_cases.refusal(case, Path(folder), with_weights)}


if __name__ == "__main__":
    Refusals().update(_refused_now(with_weights=False), _refused_now(with_weights=True))
    print(f"Wrote {FILE}. Look at its diff, and give each test under {UNSORTED} a reason.")
