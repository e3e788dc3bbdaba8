"""Every line of `public_api.txt` is a promise. Add lines and optional parameters, but never take one back.

`python -m tests.test_public_api` prints the API as it is.
"""

import inspect
from pathlib import Path

from tests.public_names import commands, public_names, reading_options


def signature(function):
    parameters = (each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values())
    return str(inspect.Signature(list(parameters))).replace("(self, ", "(").replace("(self)", "()")


def pinned(public):
    arguments = signature(public.value) if public.is_callable else ""
    return public.path + arguments + (f" is a {public.base}" if public.base else "")


def public_api():
    lines = [pinned(each) for public in public_names() for each in (public, *public.members)]
    lines += [f"adapters.files.read({option.name}=)" for option in reading_options()]
    for path, command in commands():
        lines += [f"{path} {flag}" for each in command.params for flag in (*each.opts, *each.secondary_opts)]
    return lines


def test_the_public_api_is_as_promised():
    assert public_api() == Path(__file__).with_name("public_api.txt").read_text().splitlines()


if __name__ == "__main__":
    print(*public_api(), sep="\n")
