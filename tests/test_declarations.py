"""What is written down in two places says the same in both."""

import re

import pytest

from edgebuild.operators_page import page as operators_page
from edgebuild.targets.boards import boards
from edgebuild.targets.compilers import PLACEHOLDERS
from tests.support.project import REPOSITORY


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("boards.md", boards()),
        ("platforms.md", ["like", *(f"{{{name}}}" for name in PLACEHOLDERS)]),
    ],
)
def test_the_docs_name_everything(page, names):
    assert set(names) - set(re.findall(r"`([^`\n]+)`", (REPOSITORY / "docs" / page).read_text())) == set()


def test_the_page_of_operators_is_what_the_rules_give():
    assert (REPOSITORY / "docs/operators.md").read_text() == operators_page()
