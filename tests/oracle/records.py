"""Records and columns, as the dicts and lists that they mean."""

import dataclasses

import numpy as np

import udm


def plain(value):
    if isinstance(value, udm.Event):
        return value._replace(payload=plain(value.payload))
    if dataclasses.is_dataclass(value):
        value = vars(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(map(plain, value)) if isinstance(value, list) else value


def rows_of(result):
    """Rows, or a dict of columns."""
    if isinstance(result, dict):
        return [dict(zip(result, row, strict=True)) for row in zip(*plain(result).values(), strict=True)]
    return list(map(plain, result))


def as_arrays(values):
    if isinstance(values[0], dict):
        return {name: np.array([row[name] for row in values]) for name in values[0]}
    return np.array(values)


def column_names(output):
    return tuple(output.__annotations__ if isinstance(output, type) else output)


def as_function(target, parameters):
    """A function of one event's values. A vectorized one gets batches of one."""
    if isinstance(target, type):
        target, parameters = target(**parameters), {}
    if isinstance(target, udm.UDF):
        target.setup()
    if getattr(target, "vectorized", False):
        return lambda *values: rows_of(target(*(np.array([value]) for value in values), **parameters))[0]
    return lambda *values: plain(target(*values, **parameters))
