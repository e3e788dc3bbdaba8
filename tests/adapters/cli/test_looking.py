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


def test_trace_says_what_the_page_holds(spanwise):
    assert "A whole history" in (said := spanwise("trace q.py sales.csv").stderr)
    assert "4 rows read, 0 rejected." in said
    assert "No row matches k = z." in spanwise("trace q.py sales.csv --key k=z").stderr
    Path("many.csv").write_text("t,k,v\n100,a,1\n" + "1,a,1\n" * 30 + "101,a,1\n")
    said = spanwise("trace q.py many.csv --live --max-events 5").stderr
    assert "32 rows read, 30 rejected: 30 late.\nStepping row by row stops after 5 rows" in said
    assert ("--rejects" in said, "warning" in said) == (False, False)


@pytest.mark.parametrize("null", ["null", ""])
def test_a_key_may_be_repeated_and_null(spanwise, null):
    Path("some.csv").write_text("t,k,v\n1,a,1\n2,b,1\n3,,1\n4,c,1\n5,c,\n")
    assert "k = a or null: 2 rows" in spanwise(f"trace q.py some.csv --key k=a --key k={null}").stderr
    assert "k = c, v = null: 1 row" in spanwise(f"trace q.py some.csv --key k=c --key v={null}").stderr


def test_a_module_that_raises_still_gives_the_page(spanwise):
    module = "def inverse(v: int) -> float:\n    return 1 / (v + 1)\n"
    Path("bad.py").write_text(
        f"import temporal as tp\n{module}query = tp.points('s', time='t').select(x=tp.call(inverse, 'v'))"
    )
    done = spanwise("trace bad.py sales.csv")
    assert (done.exit_code, "warning" in done.stderr) == (1, False)
    assert "up to the step that failed.\nerror: bad.py, line 3: " in done.stderr
    page = Path("trace.html").read_text("utf-8")
    assert ("ZeroDivisionError" in page, "t=30" in page, "t=8" in page) == (True, True, False)


@pytest.mark.parametrize(
    "line",
    [
        "trace q.py:totals sales.csv -o ./q.py",
        "trace q.py sales.csv -o link.html",
        "trace q.py sales.csv -o sales.csv",
        "trace q.py s*.csv -o sales.csv",
        "run q.py sales.csv --rejects q.py",
        "run q.py sales.csv --format csv -o q.py",
    ],
)
def test_neither_the_script_nor_an_input_is_overwritten(spanwise, line):
    Path("link.html").symlink_to("q.py")
    before = Path("q.py").read_text(), Path("sales.csv").read_text()
    assert spanwise(line).exit_code == 2
    assert (Path("q.py").read_text(), Path("sales.csv").read_text()) == before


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
