from pathlib import Path

import pytest

import udm

MODULES = """
import udm

@udm.register("latest", version="2")
class Latest(udm.UDA):
    '''The last value.'''
    commutative = True

    def __init__(self, offset: int = 0):
        self.offset = offset

    def compute_result(self, values):
        return values[-1] + self.offset
"""


@pytest.fixture
def mine(spanwise, monkeypatch):
    monkeypatch.setattr(udm, "default_repository", udm.Repository(discover=True))
    Path("mine.py").write_text(MODULES)


def test_explain_gives_the_plan(spanwise):
    assert "strategy: sliced" in spanwise("explain q.py").stdout


def test_trace_writes_a_page(spanwise):
    assert spanwise("trace q.py sales.csv --key k=a --since 5 -o page.html").exit_code == 0
    page = Path("page.html").read_text("utf-8")
    assert ("t=12, k=a" in page, "t=1, k=a" in page, "k=b" in page) == (True, False, False)


def test_modules_are_listed_and_described(spanwise, mine):
    assert "latest@2\tUDA\tThe last value.\nm4@1.0" in spanwise("modules --load mine.py").stdout
    assert spanwise("modules describe latest").stdout.startswith(
        "latest@2(offset: int = 0)\n  kind: UDA\n  commutative"
    )
    missing = spanwise("modules describe medain")
    assert (missing.exit_code, "Did you mean 'median'" in missing.stderr) == (2, True)


def test_a_module_that_breaks_a_law_fails_its_check(spanwise, mine):
    assert spanwise("modules check top_k --param k=2 --param by=x").stdout == "ok      top_k@1.0\n"
    done = spanwise("modules check median mine.py")
    assert done.exit_code == 1
    assert "ok      median@1.0\nFAILED  latest@2" in done.stdout
