"""--check_all, with no other flag, on sound models that products ship."""

import pytest
import zoo

from real import FOLDER, MARKS
from support import errors, run

pytestmark = MARKS


@pytest.mark.parametrize("name", zoo.NAMES)
def test_each_check_passes_in_full_or_does_not_apply(name):
    report = run(zoo.provide(FOLDER, name), check_all=True, iter=1)
    assert errors(report) == []
    verdicts = {check["name"]: check["verdict"] for check in report["checks"]}
    assert set(verdicts.values()) <= {"passed", "not_applicable"}, report["checks"]
    assert {verdicts[check] for check in ("checker", "range", "compare_unoptimized")} == {"passed"}
