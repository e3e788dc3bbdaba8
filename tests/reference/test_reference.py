"""The reference is up to date, and explains every public name and argument."""

import inspect
import re

import pytest

import temporal as tp
from tests.public_names import Public, commands, exported_names, public_names, reading_options
from tests.reference.pages import FOLDER, REGENERATE, described_arguments, pages
from tests.reference.source import docstring, own_members, parameters


def gaps(public):
    """What its docstring lacks. An argument is explained under `Args:`, or named in backticks in the prose."""
    if not (doc := docstring(public)):
        return [f"{public.path} has no docstring"]
    names, described = [each.name for each in parameters(public)], described_arguments(doc)
    explained = {*described, *re.findall(r"`(\w+)[`=]", doc)}
    missing = [f"{public.path} does not explain {name}" for name in names if name not in explained]
    return missing + [f"{public.path} has no argument {name}" for name in described if name not in names]


def test_every_name_and_argument_is_explained():
    names = [each for public in public_names() for each in (public, *own_members(public))]
    found = [gap for each in (*names, *reading_options()) for gap in gaps(each)]
    for path, command in commands():
        found += [f"{path} {each.name} has no help" for each in (command, *command.params) if not each.help]
    assert not found, "\n".join([*found, f"Mend the docstrings, and then run `{REGENERATE}`."])


def test_the_pages_are_up_to_date():
    committed = {page.name: page.read_text("utf-8") for page in FOLDER.glob("*.md")}
    stale = sorted({name for name, _ in committed.items() ^ pages().items()})
    assert not stale, f"Out of date in docs/reference: {', '.join(stale)}. Run `{REGENERATE}`."


def test_no_two_entries_of_a_page_share_an_anchor():
    for text in pages().values():
        anchors = [re.sub(r"\W", "", heading.lower()) for heading in re.findall(r"(?m)^#+ (.+)", text)]
        assert [anchor for anchor in anchors if anchors.count(anchor) > 1] == []


def test_the_index_leads_to_every_page_and_lists_every_name():
    index = FOLDER.with_suffix(".md").read_text("utf-8")
    assert set(re.findall(r"\]\(reference/([\w.]+)", index)) == pages().keys()
    listed = re.findall(r"`(\w+)`", index)
    methods = {name for name, _ in inspect.getmembers(tp.Stream) if not name.startswith("_")}
    assert (exported_names() | methods) - set(listed) == set()


@pytest.mark.parametrize(
    ("page", "line"),
    [
        ("windows.md", "Tumbling(size: DurationLike, offset: DurationLike = 0)"),
        ("windows.md", 'Count(n: int, by: Endpoint = "start")'),
        ("streams.md", "rename(names: Mapping[str, str] | None = None, /, **more: str) -> Stream"),
        ("streams.md", "union(other: Stream, *others: Stream, diagonal: bool = False) -> Stream"),
        ("expressions.md", "lag(n: int = 1, *, order_by: str | None = None) -> Expr"),
        ("running.md", "    repository: Repository | None = None,"),
        ("modules.md", "INFINITY = 2 ** 63 - 1"),
    ],
)
def test_declarations_keep_aliases_and_lose_quotes_and_modules(page, line):
    assert line in pages()[page].splitlines()


def test_gaps_are_found():
    def bare(size): ...

    def partial(size, hop, *, offset, unit):
        """Windows of `size`, which hop. `offset=1` moves them.

        Args:
            unit: Of the size.
            gone: An argument that was removed.
        """

    found = [gap for each in (bare, partial) for gap in gaps(Public(each.__name__, each, None, is_callable=True))]
    assert found == ["bare has no docstring", "partial does not explain hop", "partial has no argument gone"]
