"""Extraction of the free regions from the image of a Nav2 map."""

import heapq
from pathlib import Path

import numpy as np
import shapely
from shapely import affinity

from robonav_adv.arrays import BoolArray
from robonav_adv.errors import InputError
from robonav_adv.limits import check_limit
from robonav_adv.simulation.maps.floor_selection import MapRegions

MAX_PIXELS = 64_000_000
MAX_EDGE_PIXELS = 500_000
UNKNOWN_GRAY = 205
MIN_UNKNOWN_FRACTION = 0.01
"""Of the pixels of a SLAM map. Antialiased lines in a drawing have fewer of `UNKNOWN_GRAY`."""
MAX_REGIONS = 1024
"""The number of free regions, from the largest, that are candidates for the room."""


def read_free_cells(
    path: Path, mode: str, threshold: float, *, negate: bool
) -> tuple[BoolArray, bool]:
    """Return the (rows, columns) mask of free pixels, bottom up, and whether it is a SLAM map.

    `mode`, `threshold` and `negate` are the Nav2 keys `mode`, `free_thresh` and `negate`.
    """
    from PIL import Image

    try:
        with Image.open(path, formats=["PPM", "PNG", "BMP", "JPEG", "TIFF"]) as image:
            check_limit(image.width * image.height, MAX_PIXELS, f"pixels in {path}")
            if image.mode.startswith("I"):
                gray, opaque = (np.asarray(image) >> 8).astype(np.uint8), True
            else:
                gray, alpha = np.moveaxis(np.asarray(image.convert("LA")), 2, 0)
                opaque = alpha == 255
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the map's image {path}: {reason}") from None
    levels = np.arange(256)
    occupancy = levels / 100 if mode == "raw" else levels / 255 if negate else 1 - levels / 255
    free = occupancy < threshold
    # Nav2 saves unknown cells in this gray, with a threshold of 0.25 that reads them as free.
    free[UNKNOWN_GRAY] &= mode != "trinary"
    cells: BoolArray = (free[gray] & opaque)[::-1]
    edge_count = sum(int(np.count_nonzero(np.diff(cells, axis=axis))) for axis in (0, 1))
    check_limit(edge_count, MAX_EDGE_PIXELS, f"pixels on the edge of a wall in {path}")
    return cells, bool(np.mean((gray == UNKNOWN_GRAY) & ~free[gray]) >= MIN_UNKNOWN_FRACTION)


def trace_regions(
    free: BoolArray, resolution: float, origin: tuple[float, ...], *, has_unknown_cells: bool
) -> MapRegions:
    """Return the connected regions of the mask `free` in metres, simplified by at most one pixel.

    `resolution` is in metres per pixel, and `origin` is the pose of the lower left corner.
    """
    from contourpy import contour_generator

    x, y, yaw = origin
    cos, sin = resolution * np.cos(yaw), resolution * np.sin(yaw)

    def convert_to_metres(polygon: shapely.Polygon) -> shapely.Polygon:
        in_pixels = affinity.translate(polygon, -0.5, -0.5)
        return affinity.affine_transform(in_pixels, [cos, -sin, sin, cos, x, y])

    tracer = contour_generator(z=np.pad(free, 1), fill_type="OuterOffset")
    contours = zip(*tracer.filled(0.5, 2), strict=True)
    ring_lists = (np.split(points, offsets[1:-1]) for points, offsets in contours)
    polygons = (shapely.Polygon(rings[0], rings[1:]) for rings in ring_lists)
    largest = heapq.nlargest(MAX_REGIONS, polygons, key=lambda polygon: polygon.area)
    # A wall that is not axis-aligned is aliased, and each pixel corner would return an echo.
    regions = [convert_to_metres(polygon.simplify(1.0)) for polygon in largest]
    row_count, column_count = free.shape
    extent = convert_to_metres(shapely.box(0.5, 0.5, column_count + 0.5, row_count + 0.5))
    return MapRegions(regions, extent, resolution, has_unknown_cells)
