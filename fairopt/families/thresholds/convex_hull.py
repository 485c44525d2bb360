"""The upper convex hull of a path that is nondecreasing in x and y, such as a ROC curve."""

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints


def quantize_increments(dx: Floats, dy: Floats, scale: Floats) -> tuple[Ints, Ints]:
    """Convert increments to integers, whose cumulative sums have exact differences on overflow."""
    x, y = (np.maximum(increment * scale, 0).astype(np.int64) for increment in (dx, dy))
    return x + (y == 0), y


def accumulate_path(increments: Ints | Bools) -> Ints:
    path: Ints = np.zeros(
        len(increments) + 1, dtype=np.int32 if increments.dtype == bool else np.int64
    )
    path[1:] = increments
    return np.cumsum(path, dtype=path.dtype, out=path)


def find_hull_vertices(x: Ints, y: Ints, cell_starts: Ints) -> Ints:
    """Return point indices that include the vertices of each cell's upper hull.

    A point at which the path does not turn clockwise is not a vertex. Each pass removes all such
    points, which shrinks the path geometrically; stopping early only leaves extra points.
    """
    is_kept = np.ones(len(x), dtype=bool)
    is_kept[1:-1] = (y[1:-1] != y[:-2]) & (x[2:] != x[1:-1])  # a cheap first pass
    points: Ints | None = None
    while True:
        is_kept[cell_starts] = True
        kept = np.flatnonzero(is_kept)
        is_stalled = points is not None and len(kept) > 0.97 * len(points)
        points = kept if points is None else points.take(kept)
        if is_stalled:
            return points[:-1]
        x, y, cell_starts = x.take(kept), y.take(kept), np.searchsorted(kept, cell_starts)
        dx, dy = np.diff(x).astype(np.float64), np.diff(y).astype(np.float64)
        is_kept = np.ones(len(x), dtype=bool)
        np.greater(dy[:-1] * dx[1:], dx[:-1] * dy[1:], out=is_kept[1:-1])


def screen_hull_segments(x: Ints, y: Ints, cell_starts: Ints) -> Bools:
    """Return a mask of the segments whose upper left corner is on or above the upper hull."""
    points = np.append(find_hull_vertices(x, y, cell_starts), len(x) - 1)
    lengths = np.diff(points)
    start_x, start_y = (np.repeat(path[points[:-1]], lengths) for path in (x, y))
    dx, dy = (np.repeat(np.diff(path[points]).astype(float), lengths) for path in (x, y))
    is_near_hull: Bools = (y[1:] - start_y) * dx >= (1 - 1e-9) * (x[:-1] - start_x) * dy
    return is_near_hull
