"""Refuse a declared property that would be ignored or misread: a misspelt one, or one on the wrong kind of module."""

import inspect
from collections.abc import Collection, Mapping
from difflib import SequenceMatcher
from numbers import Integral
from typing import Any, get_origin

from udm.batching import batched_method
from udm.bytecode import attributes_read
from udm.errors import ModuleError
from udm.functions import UDF
from udm.mergeable import MergeableUDA
from udm.modules import AlgebraicUDA, Fold, Module, Operator
from udm.windows import ContextAwareWindow, ContextFreeWindow

_FLAGS = ("commutative", "vectorized", "compiled", "exact_invert", "time_bound", "reads_ends")
_PROPERTIES = (*_FLAGS, "output", "reads", "settled", "state_version", "setup")
_METHODS = (
    "compute_result",
    "add",
    "remove",
    "lift",
    "combine",
    "merge",
    "lower",
    "step",
    "on_timer",
    "spans",
    "__call__",
)
_BASE_MODULES = (Module.__module__, MergeableUDA.__module__, ContextAwareWindow.__module__, UDF.__module__)
_LEAST_SIMILARITY = 0.8


def check_properties(module: Any, name: str) -> None:
    """Raise a `ModuleError` unless every property of this instance or function means what it seems to."""
    if isinstance(module, Module):
        _check_reads(module.reads, name)
        _check_flags(module, name)
        _check_state_version(module.state_version, name)
        _check_methods(module, name)
        classes = [cls for cls in type(module).__mro__ if cls.__module__ not in _BASE_MODULES]
        declared = {key: value for owner in (*classes[::-1], module) for key, value in vars(owner).items()}
        _check_spelling(declared, [p for p in _PROPERTIES if p != "setup" or isinstance(module, UDF)], classes, name)
    elif inspect.isfunction(module):
        _check_spelling(vars(module), ("output", "vectorized"), [module], name)


def _check_reads(reads: object, name: str) -> None:
    if reads is not None and not _is_names(reads):
        raise ModuleError(f"Module {name!r} must declare `reads` as a list of column names, not {reads!r}.")


def _check_state_version(number: object, name: str) -> None:
    if type(number) is not int or number < 1:
        raise ModuleError(f"Module {name!r} must declare `state_version` as a whole number from 1 up, not {number!r}.")


def _check_flags(module: Module, name: str) -> None:
    takes_one_value = isinstance(module, AlgebraicUDA | Fold | ContextFreeWindow)
    restricted = {
        "vectorized": (not takes_one_value, "functions, and modules that are handed a list of values or events"),
        "compiled": (isinstance(module, AlgebraicUDA), "an AlgebraicUDA"),
        "exact_invert": (isinstance(module, AlgebraicUDA), "an AlgebraicUDA"),
        "time_bound": (isinstance(module, Operator) and module.time_sensitive, "a time-sensitive UDO"),
        "reads_ends": (isinstance(module, ContextAwareWindow), "a ContextAwareWindow"),
        "commutative": (True, ""),
    }
    for flag, (has_effect, scope) in restricted.items():
        value = getattr(module, flag, False)
        # Where a flag has no effect, any other value under its name is the module's own, such as a compiled regex.
        if not has_effect and value is True:
            raise ModuleError(f"Module {name!r} declares `{flag}`, which has no effect on it. It is for {scope}.")
        if has_effect and value and not _is_flag(value):
            raise ModuleError(f"Module {name!r} must declare `{flag}` as True or False, not {value!r}.")


def _check_methods(module: Module, name: str) -> None:
    if isinstance(module, MergeableUDA) and not module.commutative:
        raise ModuleError(f"Module {name!r} is a MergeableUDA, so order must not matter to it. Use an AlgebraicUDA.")
    if batched_method(module) and (module.incremental or getattr(module, "compiled", False) is True):
        raise ModuleError(f"Module {name!r} has a batched method, which an incremental or compiled one cannot have.")
    if isinstance(module, AlgebraicUDA) and module.exact_invert and module.invert is None:
        raise ModuleError(f"Module {name!r} declares `exact_invert`, but has no method invert(whole, first).")
    unbatchable = "compute_result" if isinstance(module, MergeableUDA) else "add"
    if hasattr(getattr(module, unbatchable, None), "_batched"):
        raise ModuleError(f"Module {name!r} has a batched {unbatchable}, which its kind of module cannot have.")
    for method in _METHODS:
        for key in ("vectorized", "output"):
            if getattr(getattr(module, method, None), key, None) and not getattr(module, key):
                raise ModuleError(
                    f"Module {name!r} declares `{key}` on its method {method}, where it has no effect. "
                    "Set it on the class."
                )


def _check_spelling(declared: Mapping[str, Any], properties: Collection[str], code: list[Any], name: str) -> None:
    """An attribute is misspelt if it has a property's look and kind of value, and the module's code never reads it."""
    for key, value in declared.items():
        if key in _PROPERTIES or key.startswith("_"):
            continue
        similarity, meant = max((_similarity(key, each), each) for each in properties)
        is_like = similarity >= _LEAST_SIMILARITY and meant not in declared and _could_be(meant, value)
        if is_like and key not in attributes_read(code):
            raise ModuleError(
                f"Module {name!r} sets `{key}`, which is not a property, and which it never reads. "
                f"Did you mean {meant!r}? If not, begin its name with an underscore."
            )


def _similarity(key: str, known: str) -> float:
    ratio = SequenceMatcher(None, key.casefold(), known).ratio()
    return max(ratio, _LEAST_SIMILARITY) if known in key.casefold().split("_") else ratio


def _could_be(known: str, value: object) -> bool:
    if known == "reads":
        return _is_names(value)
    if known == "state_version":
        return type(value) is int
    if known in ("settled", "setup"):
        return inspect.isfunction(value)
    return _is_type(value) if known == "output" else isinstance(value, bool)


def _is_flag(value: object) -> bool:
    return isinstance(value, Integral) or getattr(value, "dtype", None) == "bool"


def _is_names(value: object) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str) and all(isinstance(v, str) for v in value)


def _is_type(value: object) -> bool:
    if isinstance(value, Mapping):
        return bool(value) and all(map(_is_type, value.values()))
    is_arrow = any(cls.__name__ == "DataType" for cls in type(value).__mro__)  # without importing Arrow
    return isinstance(value, type) or get_origin(value) is not None or is_arrow
