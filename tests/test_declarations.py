"""What is written down in two places says the same in both."""

import re

import pytest

from edgebuild.operators_page import page as operators_page
from edgebuild.project.config import BOARD_KEYS, IOTLAB_KEYS
from edgebuild.project.keys.budgets import LIMIT_KEYS
from edgebuild.project.keys.fleet import SCHEDULE_KEYS
from edgebuild.project.keys.platforms import PLATFORM_KEYS
from edgebuild.project.keys.quantizing import QUANTIZE_KEYS
from edgebuild.project.keys.sharing import CACHE_KEYS, CLUSTER_KEYS
from edgebuild.project.keys.sources import SOURCE_KEYS
from edgebuild.project.settings import DEFAULTS_KEYS
from edgebuild.targets.boards import boards
from edgebuild.targets.compilers import PLACEHOLDERS
from tests.support.project import REPOSITORY


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("cases.md", DEFAULTS_KEYS),
        ("boards.md", boards()),
        ("platforms.md", [*PLATFORM_KEYS, *(f"{{{name}}}" for name in PLACEHOLDERS)]),
        ("scheduling.md", SCHEDULE_KEYS),
        ("riot.md", [*BOARD_KEYS, *IOTLAB_KEYS]),
        ("quantization.md", QUANTIZE_KEYS),
        ("ci.md", LIMIT_KEYS),
        ("data.md", SOURCE_KEYS),
        ("cache.md", CACHE_KEYS),
        ("cluster.md", CLUSTER_KEYS),
    ],
)
def test_the_docs_name_everything(page, names):
    assert set(names) - set(re.findall(r"`([^`\n]+)`", (REPOSITORY / "docs" / page).read_text())) == set()


def test_the_page_of_operators_is_what_the_rules_give():
    assert (REPOSITORY / "docs/operators.md").read_text() == operators_page()
