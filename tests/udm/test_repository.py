import subprocess
import sys
import uuid

import cloudpickle
import pytest

import udm
from udm.loading import load

SOURCE = '''
from __future__ import annotations
import dataclasses
import udm
from udm.library import Median

OFFSET = {offset}

@udm.register({name!r})
@dataclasses.dataclass
class Shifted(udm.UDA):
    """The median,
    shifted.

    More.
    """
    scale: int = 1

    def compute_result(self, values) -> int:
        return int(Median().compute_result(values)) * self.scale + OFFSET
'''


def source(name, offset=0):
    return SOURCE.format(name=name, offset=offset)


def one(x):
    return 1


def two(x):
    return 2


@pytest.fixture
def repository():
    return udm.Repository()


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Write a package under a new name, as Python imports each only once."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(files, entry_point=None):
        name = f"package_{uuid.uuid4().hex}"
        (tmp_path / name).mkdir()
        for file, text in ({"__init__.py": ""} | files).items():
            (tmp_path / name / file).write_text(text)
        if entry_point:
            info = tmp_path / f"{name}-1.dist-info"
            info.mkdir()
            (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
            (info / "entry_points.txt").write_text(f"[udm.modules]\n{entry_point.format(name)}\n")
        monkeypatch.syspath_prepend(tmp_path)  # clears the import system's caches
        return name

    return write


def test_a_bare_name_is_the_newest_version(repository):
    for version in ["1.10", None, "1.9"]:
        repository.register("f", version=version)(lambda x: x)
    assert repository.get("f").version == "1.10"
    assert repository.get("f@1.9.0").version == "1.9"
    assert [entry.reference for entry in repository] == ["f", "f@1.9", "f@1.10"]
    assert repository.names() == ["f"]


def test_unknown_names_and_versions(repository):
    repository.register("spread", version="1")(one)
    with pytest.raises(udm.RepositoryError, match="Did you mean 'spread'"):
        repository.get("Spred")
    with pytest.raises(udm.RepositoryError, match=r"no version '2'\. There is: spread@1"):
        repository.get("spread@2")
    assert "median" not in repository
    assert "median" in udm.Repository(discover=True)


def test_only_the_same_definition_may_take_a_name_again(repository):
    for result in (1, 2):

        @repository.register("f")
        def again(x, result=result):
            return result

    assert repository.get("f").target(0) == 2
    with pytest.raises(udm.RepositoryError, match=r"Duplicate module 'f'.*two.*again"):
        repository.register("f")(two)


@pytest.mark.parametrize(
    ("name", "version", "target", "message"),
    [
        (one, None, one, "needs a name"),
        ("f@1", None, one, "can't name a module"),
        ("", None, one, "can't name a module"),
        ("f", 1.1, one, "not a version"),
        ("f", "latest", one, "not a version"),
        ("f", None, dict, "must be a function, or a subclass"),
        ("f", None, 3, "must be a function, or a subclass"),
    ],
)
def test_bad_registrations(repository, name, version, target, message):
    with pytest.raises(udm.RepositoryError, match=message):
        repository.register(name, version=version)(target)


def test_register_sets_a_functions_properties(repository):
    function = repository.register("f", description="Twice.", output=int, vectorized=True)(lambda x: 2 * x)
    assert (function.output, function.vectorized) == (int, True)
    assert str(repository.get("f")) == "f(x) [UDF]: Twice."


def test_a_file_lands_in_the_repository_that_loads_it(repository, tmp_path):
    path = tmp_path / "my.modules.py"
    path.write_text(source("from_file"))
    (entry,) = repository.load_file(path)
    assert str(entry) == "from_file(scale=1) [UDA]: The median, shifted."
    assert repository.names() == ["from_file"]
    assert "from_file" not in udm.default_repository

    path.write_text(source("from_file", offset=5))
    repository.load_file(str(path))
    assert load("from_file", {}, repository).module.compute_result([1]) == 6


def test_a_class_from_a_file_runs_in_a_process_without_the_file(repository, tmp_path):
    path = tmp_path / "modules.py"
    path.write_text(source("travels", offset=1))
    repository.load_file(path)
    path.unlink()
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).module.compute_result([1, 2, 9]))"
    shipped = cloudpickle.dumps(load("travels", {"scale": 10}, repository))
    assert subprocess.check_output([sys.executable, "-c", script], input=shipped).strip() == b"21"


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("def", "SyntaxError"),
        ("udm.register('taken')(lambda: 0)", "Duplicate"),
    ],
)
def test_a_file_that_fails_adds_nothing(repository, tmp_path, ending, message):
    repository.register("taken")(one)
    (tmp_path / "bad.py").write_text(source("early") + ending)
    with pytest.raises(udm.RepositoryError, match=message):
        repository.load_file(tmp_path / "bad.py")
    assert repository.names() == ["taken"]


def test_missing_files_and_packages(repository, tmp_path):
    with pytest.raises(udm.RepositoryError, match=r"absent\.py.*No such file"):
        repository.load_file(tmp_path / "absent.py")
    with pytest.raises(udm.RepositoryError, match="No module named 'absent_package'"):
        repository.load_package("absent_package")


def test_any_number_of_repositories_load_one_package(package):
    name = package({"a.py": source("in_a"), "b.py": source("in_b"), "__main__.py": "1 / 0"})
    for repository in (udm.Repository(), udm.Repository()):
        repository.load_package(name)
        assert repository.names() == ["in_a", "in_b"]
    assert "in_a" not in udm.default_repository


def test_a_broken_entry_point_does_not_hide_the_others(package):
    package({"__init__.py": "raise OSError('no licence')"}, "a_broken = {}")
    package({"plugin.py": "from . import real", "real.py": source("installed")}, "b_sound = {}.plugin")
    repository = udm.Repository(discover=True)
    with pytest.warns(RuntimeWarning, match="'a_broken' was skipped.*no licence"):
        assert repository.get("installed").kind == "UDA"
    with pytest.raises(udm.RepositoryError, match="no licence"):
        repository.get("from_the_broken_one")


@pytest.mark.parametrize("library_first", [True, False])
def test_a_users_own_name_wins_over_the_librarys(library_first):
    steps = [
        "import udm.library; udm.default_repository.names()",
        "own = udm.register('median')(lambda x: x)",
    ]
    script = f"""
import udm
{"; ".join(steps if library_first else reversed(steps))}
assert udm.default_repository.get("median").target is own
assert [entry.target for entry in udm.default_repository if entry.name == "median"] == [own]
assert udm.default_repository.get("median@1.0").target is udm.library.Median
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
