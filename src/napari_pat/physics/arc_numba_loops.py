"""The CPU's arc kernel, compiled by Numba at its first use and cached on disk.

Pixels are located for a block of eight detectors at once. Each (pixel, detector) pair then reads or updates one vector
whose lanes are several images: the planes of a batch and their symmetric copies. Every sum has a fixed order, so the
result does not depend on the number of threads.
"""

from typing import Any

import numba
import numpy as np
from numba import uintp

from napari_pat.backend.numba_cache import enable_disk_cache
from napari_pat.backend.simd import (
    broadcast,
    concatenate,
    floor,
    get_high_half,
    get_low_half,
    load,
    maximum,
    minimum,
    sqrt,
    store,
)
from napari_pat.physics.arc_geometry import MIN_DISTANCE, RADII_PER_PIXEL

WIDTH = 8  # detectors in a block
_BLOCK = (0,) * WIDTH
_TILE = 32  # pixels along each side of a tile, whose arcs stay in the L1 cache


@numba.njit(nogil=True, error_model="numpy")
def apply_arcs(
    pixels: Any,
    arcs: Any,
    rows: Any,
    lanes: Any,
    parameters: Any,
    lattice: Any,
    lattice_scale: Any,
    directional: Any,
    adjoint: bool,
    blocks: tuple[int, int],
    lines: tuple[int, int],
) -> None:
    """Write S `pixels` to `arcs` or, if `adjoint`, add Sᵀ `arcs` to `pixels`, for ranges of blocks and pixel rows.

    `pixels` is (z, y, x, lane), and `rows` gives the row of `arcs` for each (block, detector, lane), or -1.
    `directional` is True or None, which selects the branch at compile time.
    """
    lane_count, radius_count = len(lanes), arcs.shape[1]
    height, width = pixels.shape[1:3]
    # The forward pass gives each radius a second slot, for the next radius: overlapping stores would stall the loads.
    stride = lane_count if adjoint else 2 * lane_count
    slots = np.empty(WIDTH * radius_count * stride, arcs.dtype)
    offsets = np.empty(_TILE * WIDTH, np.int32)
    fractions, gains = np.empty(_TILE * WIDTH, arcs.dtype), np.empty(_TILE * WIDTH, arcs.dtype)
    x_offsets, shifts = np.empty(_TILE * WIDTH, arcs.dtype), np.empty(_TILE * WIDTH, arcs.dtype)
    for detector in range(WIDTH):
        shifts[detector] = detector * radius_count * stride
    bases = load(shifts, 0, _BLOCK)
    zero, strides = broadcast(0, bases), broadcast(stride, bases)
    last_radius, min_distance = broadcast(radius_count - 2, bases), broadcast(MIN_DISTANCE, bases)

    for block in range(blocks[0], blocks[1]):
        slots[:] = 0
        if adjoint:
            _copy_arcs(arcs, rows[block], slots, stride, True)
        first = block * parameters.shape[1] * WIDTH
        for column in range(_TILE):
            store(shifts, column * WIDTH, load(parameters, first + 3 * WIDTH, _BLOCK))
        for top in range(lines[0], lines[1], _TILE):
            bottom = min(top + _TILE, lines[1])
            for left in range(0, width, _TILE):
                column_count = min(_TILE, width - left)
                for column in range(column_count):
                    x = broadcast(RADII_PER_PIXEL * (left + column), zero)
                    store(x_offsets, column * WIDTH, x - load(parameters, first, _BLOCK))
                # Each pass applies the previous line and locates this one, which hides the square root's latency.
                for line in range(top, bottom + 1):
                    z, y = divmod(line, height)
                    dy = broadcast(RADII_PER_PIXEL * y, zero) - load(parameters, first + WIDTH, _BLOCK)
                    dz = broadcast(RADII_PER_PIXEL * z, zero) - load(parameters, first + 2 * WIDTH, _BLOCK)
                    yz_squared = dy * dy + dz * dz
                    x_normal = load(parameters, first + 4 * WIDTH, _BLOCK)
                    bias = load(parameters, first + 7 * WIDTH, _BLOCK)
                    yz_projection = dy * load(parameters, first + 5 * WIDTH, _BLOCK)
                    yz_projection = yz_projection + dz * load(parameters, first + 6 * WIDTH, _BLOCK)
                    if len(lattice) and line < bottom:
                        offset = load(parameters, first + 3 * WIDTH, _BLOCK)
                        _interpolate_line(lattice, lattice_scale, block, z, y, left, column_count, offset, shifts)
                    for column in range(column_count):
                        pair, pixel = column * WIDTH, ((line - 1) * width + left + column) * lane_count
                        if line > top and adjoint:
                            total = weighted = broadcast(0, load(slots, 0, lanes + lanes))
                            for index in range(WIDTH):
                                values = load(slots, offsets[uintp(pair + index)], lanes + lanes)
                                if directional is not None:
                                    values = values * broadcast(gains[uintp(pair + index)], values)
                                total = total + values
                                weighted = weighted + values * broadcast(fractions[uintp(pair + index)], values)
                            result = get_low_half(total - weighted, lanes) + get_high_half(weighted, lanes)
                            store(pixels, pixel, load(pixels, pixel, lanes) + result)
                        elif line > top:
                            value = load(pixels, pixel, lanes)
                            empty = broadcast(0, value)
                            constant, slope = concatenate(value, empty), concatenate(empty - value, value)
                            for index in range(WIDTH):
                                values = constant + slope * broadcast(fractions[uintp(pair + index)], slope)
                                if directional is not None:
                                    values = values * broadcast(gains[uintp(pair + index)], values)
                                slot = offsets[uintp(pair + index)]
                                store(slots, slot, load(slots, slot, lanes + lanes) + values)
                        dx = load(x_offsets, pair, _BLOCK)
                        distance = sqrt(dx * dx + yz_squared)
                        radius = minimum(maximum(distance + load(shifts, pair, _BLOCK), zero), last_radius)
                        lower_radius = floor(radius)
                        store(offsets, pair, lower_radius * strides + bases)
                        store(fractions, pair, radius - lower_radius)
                        if directional is not None:
                            cosine = (dx * x_normal + yz_projection) / maximum(distance, min_distance)
                            store(gains, pair, maximum(cosine + bias, zero))
        if not adjoint:
            _copy_arcs(arcs, rows[block], slots, stride, False)


@numba.njit(error_model="numpy")
def _copy_arcs(arcs: Any, rows: Any, slots: Any, stride: int, to_slots: bool) -> None:
    """Copy between the `rows` of `arcs` and (detector, radius, slot) `slots`; from them, add the second slots."""
    radius_count, lane_count = arcs.shape[1], rows.shape[1]
    for detector in range(WIDTH):
        for lane in range(lane_count):
            if rows[detector, lane] < 0:
                continue
            row, first = arcs[rows[detector, lane]], detector * radius_count * stride + lane
            if to_slots:
                for radius in range(radius_count):
                    slots[uintp(first + radius * stride)] = row[radius]
            else:
                row[0] = slots[first]
                for radius in range(1, radius_count):
                    slot = first + radius * stride
                    row[uintp(radius)] = slots[uintp(slot)] + slots[uintp(slot - lane_count)]


@numba.njit(error_model="numpy", inline="always")
def _interpolate_line(
    lattice: Any, scale: Any, block: int, z: int, y: int, left: int, column_count: int, offset: Any, shifts: Any
) -> None:
    """Write `offset` plus the extra path to `shifts`, for `column_count` pixels of one row."""
    depth, height, width = lattice.shape[1:4]
    z_node, y_node = int(z * scale[0]), int(y * scale[1])
    z_weight, y_weight = broadcast(z * scale[0] - z_node, offset), broadcast(y * scale[1] - y_node, offset)
    lower = upper = offset
    next_node = int(left * scale[2])
    for column in range(column_count):
        x = (left + column) * scale[2]
        while next_node <= int(x) + 1:
            index = (((block * depth + z_node) * height + y_node) * width + next_node) * WIDTH
            near, far = load(lattice, index, _BLOCK), load(lattice, index + width * WIDTH, _BLOCK)
            near = near + z_weight * (load(lattice, index + height * width * WIDTH, _BLOCK) - near)
            far = far + z_weight * (load(lattice, index + (height + 1) * width * WIDTH, _BLOCK) - far)
            lower, upper = upper, offset + near + y_weight * (far - near)
            next_node += 1
        store(shifts, column * WIDTH, lower + broadcast(x - int(x), offset) * (upper - lower))


enable_disk_cache(apply_arcs)
