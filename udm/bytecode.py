"""What a module's code shows without being run, to tell a slip from something that was meant."""

import dis
import functools
import inspect
import itertools
import re
import tokenize
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any


def attributes_read(owners: Iterable[Any]) -> set[str]:
    """Return the attribute names that these functions, and the methods of these classes, read or mention as text."""
    members = (each for owner in owners for each in (vars(owner).values() if isinstance(owner, type) else [owner]))
    functions = (getattr(each, "fget", None) or getattr(each, "func", each) for each in members)
    return {
        instruction.argval
        for function in functions
        for instruction in _instructions(_code_of(function))
        if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST") and isinstance(instruction.argval, str)
    }


def lacks_return(function: Any) -> bool:
    """Tell whether a Python function has no `return` with a value, not even `return None`."""
    code = _code_of(function.func if isinstance(function, functools.partial) else function)
    return code is not None and _lacks_return(code)


@functools.lru_cache(maxsize=256)
def _lacks_return(code: CodeType) -> bool:
    for before, instruction in itertools.pairwise(dis.get_instructions(code)):
        if instruction.opname == "RETURN_CONST" and instruction.argval is not None:
            return False
        follows_none = before.opname == "LOAD_CONST" and before.argval is None and not instruction.is_jump_target
        if instruction.opname == "RETURN_VALUE" and not follows_none:
            return False
    # `return None` compiles to the same instructions as no return at all.
    try:
        return code.co_name != "<lambda>" and not re.search(r"\breturn\W+None\b", inspect.getsource(code))
    except (OSError, SyntaxError, tokenize.TokenError):  # there is no source, or it has been edited since
        return True


def _code_of(function: Any) -> CodeType | None:
    code = getattr(inspect.unwrap(function), "__code__", None) if inspect.isroutine(function) else None
    return code if isinstance(code, CodeType) else None


def _instructions(code: CodeType | None) -> Iterator[dis.Instruction]:
    """Yield the instructions of a function, and of the functions and comprehensions inside it."""
    if code is not None:
        yield from dis.get_instructions(code)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from _instructions(constant)
