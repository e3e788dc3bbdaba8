"""Runs the manual's examples, and follows its links.

A page runs in a copy of `samples/first_steps`. Its `python` blocks run in order in one namespace, and a `text` block
right after one is what it must print. In a `console` block, each command must print the lines below it.
"""

import contextlib
import difflib
import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = sorted((ROOT / "docs" / "reference").glob("*.md"))
"""These have no examples, and an index of their own."""

FENCED = re.compile(r"^ *```.*?^ *```$", re.MULTILINE | re.DOTALL)
EXAMPLE = re.compile(r"^```python\n(?P<code>.*?)^```$(?:\n+```text\n(?P<printed>.*?)^```$)?", re.MULTILINE | re.DOTALL)
SESSION = re.compile(r"^```console\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
LINK = re.compile(r"\]\((?![a-z]+:)([^)\s]+)\)")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def trimmed_lines(text):
    return [line.rstrip() for line in text.rstrip().splitlines()]


def run_examples(page):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for command, expected in COMMAND.findall("".join(SESSION.findall(text))):
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, expected), f"{command}\n{done.stdout}{done.stderr}"
    for example in EXAMPLE.finditer(text):
        lines_above = text.count("\n", 0, example.start("code"))
        # The padding makes a traceback point at the page's own lines.
        code = compile("\n" * lines_above + example["code"], str(page), "exec")
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(code, namespace)
        if example["printed"] is not None:
            expected, printed = trimmed_lines(example["printed"]), trimmed_lines(output.getvalue())
            difference = "\n".join(difflib.ndiff(expected, printed))
            assert printed == expected, f"{page}:{lines_above} prints something else:\n{difference}"


def run_in_new_process(page, folder):
    """Pages register modules and start Spark sessions, which must reach neither each other nor the tests."""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    }
    shutil.copytree(ROOT / "samples" / "first_steps", folder, dirs_exist_ok=True)
    # Without -P, this folder's `udm` and `adapters` could hide the real ones.
    command = [sys.executable, "-P", __file__, str(page)]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900)


def starts_spark(page):
    return any("SparkSession" in example["code"] for example in EXAMPLE.finditer(page.read_text("utf-8")))


def as_case(page):
    has_java = shutil.which("java") or os.environ.get("JAVA_HOME")
    marks = [pytest.mark.xdist_group("spark scripts"), pytest.mark.skipif(not has_java, reason="Spark needs Java")]
    return pytest.param(page, id=name_of(page), marks=marks if starts_spark(page) else [])


def prose_of(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    def resolves(link):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors_of(target))

    links = LINK.findall(re.sub(r"`[^`\n]*`", "", prose_of(page)))
    return [link for link in links if not resolves(link)]


@pytest.mark.parametrize("page", [as_case(page) for page in PAGES])
def test_examples_run(page, tmp_path):
    finished = run_in_new_process(page, tmp_path)
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize("page", [*PAGES, *REFERENCE], ids=name_of)
def test_links_resolve(page):
    assert broken_links(page) == []


def test_readme_lists_every_page():
    assert {name_of(page) for page in PAGES[1:]} <= set(LINK.findall(prose_of(PAGES[0])))


def test_a_wrong_page_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# Title\n\n[a](#title) [b](#other) [c](gone.md)\n\n```sh\nnot run\n```\n\n"
        "```python\nx = 1\n```\n\n```python\nprint(x)\n```\n\n```text\n2\n```\n"
    )
    assert broken_links(page) == ["#other", "gone.md"]
    assert "page.md:13 prints something else" in run_in_new_process(page, tmp_path).stderr


if __name__ == "__main__":
    run_examples(Path(sys.argv[1]))
