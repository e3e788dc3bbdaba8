"""A module beside `script.py`, which the executors cannot import by themselves."""


def doubled(value: int) -> int:
    return 2 * value
