"""Epochs of chained units, through which tensors stream one value at a time."""

from latency.costs.common import KIB, Constants, Namespace, Work, ceil_div, floor_div, is_conv, round_up, vector_steps
from latency.costs.tiling import Tiling
from latency.layers import Array, Kind, Layer, Residence

PARTIAL_SUM_BYTES = 2


def work(xp: Namespace, c: Constants, layer: Layer, tiling: Tiling, residence: Residence) -> Work:
    dense, depthwise = layer.kind == Kind.CONV, layer.kind == Kind.DEPTHWISE
    pieces = xp.where(
        dense & (xp.maximum(layer.kernel_height, layer.kernel_width) > c["max_kernel"]),
        ceil_div(xp, layer.kernel_height, 3),
        1,
    )
    pointwise = layer.taps == 1
    block = xp.where(pointwise, c["pointwise_block"], c["output_block"])
    passes = xp.where(dense, ceil_div(xp, layer.out_channels / layer.groups, block), 1)
    chained = xp.minimum(c["accelerators"], ceil_div(xp, layer.in_channels / layer.groups, c["input_block"]))
    rate = c["macs_per_cycle"] / c["accelerators"] * chained * layer.mac_rate
    rate = rate * xp.where(pointwise, c["pointwise_efficiency"], c["mac_efficiency"])
    padded = layer.macs * xp.where(pointwise, 1, passes * block * layer.groups / layer.out_channels * layer.stride)
    matrix = xp.where(dense, padded / rate, depthwise * layer.macs / (c["macs_per_cycle"] / c["accelerators"]))
    steps = vector_steps(xp, c, layer) + is_conv(layer) * xp.maximum(
        pieces * layer.out_values, depthwise * layer.in_values
    )
    far = xp.clip(1 - c["fast_kib"] * KIB / xp.maximum(residence.onchip_bytes, 1), 0, 1)
    piece_bytes = layer.out_values * PARTIAL_SUM_BYTES
    held = (pieces > 1) * pieces
    fitting = xp.clip(floor_div(xp, c["onchip_kib"] * KIB - residence.onchip_bytes, piece_bytes), 0, held)
    return Work(
        matrix_cycles=matrix,
        vector_cycles=steps * layer.value_bytes / c["vector_values_per_cycle"] * (1 + far * c["far_bank_slowdown"]),
        starts=pieces,
        read_passes=passes,
        scratch_bytes=held * piece_bytes,
        scratch_offchip_bytes=(held - fitting) * piece_bytes,
    )
