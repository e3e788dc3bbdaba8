"""Prints the project's requirements, with those of its extras for users, each pinned to the floor that it declares."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
extras = (project["optional-dependencies"][name] for name in ("delta", "kafka", "sql", "testing"))
for requirements in (project["dependencies"], *extras):
    print(*(requirement.replace(">=", "==") for requirement in requirements), sep="\n")
