"""Try a module's laws on generated input. This needs Hypothesis: install `spanwise[testing]`."""

from importlib.util import find_spec

if find_spec("hypothesis") is None:
    raise ModuleNotFoundError(
        "udm.testing needs Hypothesis. Install it with: pip install 'spanwise[testing]'", name="hypothesis"
    )

from udm.testing.search import LawError, check

__all__ = ["LawError", "check"]
