"""Putting things of different sizes into one tensor, so that one call serves them all."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def stacked(arrays: Sequence[NDArray[Any]], fill: float = 0) -> NDArray[Any]:
    """Vectors as the rows of a matrix, filled up on the right.

    >>> stacked([np.array([1, 2]), np.array([3])]).tolist()
    [[1, 2], [3, 0]]
    """
    matrix = np.full((len(arrays), max(map(len, arrays))), fill, arrays[0].dtype)
    for row, array in zip(matrix, arrays, strict=True):
        row[: len(array)] = array
    return matrix


def similar_shapes(
    shapes: Sequence[tuple[int, ...]],
    entries: Callable[..., int],
    most_padding: float,
    fits: Callable[..., bool] = lambda *_: True,
) -> list[list[int]]:
    """The positions of ``shapes``, in groups that are each padded to their greatest sizes.

    Args:
        shapes: Each item's sizes.
        entries: The number of entries in an item of the given sizes.
        most_padding: The most entries of padding that are worth saving one more group.
        fits: Whether a group may have this many items, of these sizes.

    >>> similar_shapes([(3,), (9,), (2,), (8,)], lambda size: size**2, most_padding=20)
    [[1, 3], [0, 2]]
    """
    groups: list[list[int]] = []
    greatest: list[tuple[int, ...]] = []
    filled: list[int] = []
    for index in sorted(range(len(shapes)), key=lambda index: -entries(*shapes[index])):
        own, options = entries(*shapes[index]), []
        for at, group in enumerate(groups):
            sizes = tuple(map(max, greatest[at], shapes[index]))
            padding = (len(group) + 1) * entries(*sizes) - filled[at] - own
            if padding <= most_padding and fits(len(group) + 1, *sizes):
                earlier = len(group) * entries(*greatest[at]) - filled[at]
                options.append((padding - earlier, at, sizes))
        if options:
            _, at, greatest[at] = min(options)
            groups[at].append(index)
            filled[at] += own
        else:
            groups.append([index])
            greatest.append(shapes[index])
            filled.append(own)
    return groups
