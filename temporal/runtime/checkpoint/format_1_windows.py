"""Translates the format-1 state of windows, of edges, and of the slices that windows shared."""

from typing import Any

from temporal.model.batch import Shape
from temporal.query.nodes import ToEdges
from temporal.query.window_node import Window


def translated_window(
    node: Window | ToEdges, state: dict[str, Any], slices_state: dict[str, Any] | None, input_shape: Shape, emit: str
) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The node's own state and that of its slices, in format 2. `input_shape` is that of the events below any slices.

    Windows that shared their slices are given one object, and share them again if they return one object.
    """
    return state, slices_state
