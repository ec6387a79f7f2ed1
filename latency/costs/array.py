"""A tiled MAC array with a vector unit and DMA. Cores share each layer."""

from latency.costs.common import Constants, Namespace, Work, ceil_div, round_up, vector_steps
from latency.costs.tiling import Tiling
from latency.layers import Array, Kind, Layer, Residence


def work(xp: Namespace, c: Constants, layer: Layer, tiling: Tiling, residence: Residence) -> Work:
    pixels = round_up(xp, layer.out_pixels, c["pixel_block"])
    dense = _dense_macs(xp, c, layer) / (c["macs_per_cycle"] * c["mac_efficiency"])
    depthwise_rate = xp.minimum(c["depthwise_macs_per_cycle"], c["macs_per_cycle"])
    depthwise = layer.taps * round_up(xp, layer.out_channels, c["depthwise_block"]) / depthwise_rate
    matrix = pixels * ((layer.kind == Kind.CONV) * dense + (layer.kind == Kind.DEPTHWISE) * depthwise)
    return Work(
        matrix_cycles=matrix / (layer.mac_rate * c["cores"]),
        vector_cycles=vector_steps(xp, c, layer) * layer.value_bytes / (c["vector_values_per_cycle"] * c["cores"]),
        read_passes=tiling.read_passes,
        weight_passes=tiling.weight_passes,
    )


def _dense_macs(xp: Namespace, c: Constants, layer: Layer) -> Array:
    """MACs for one output pixel, padding included. Small groups share a block, with zeros between them."""
    groups_in_block = xp.clip(ceil_div(xp, c["output_block"] * layer.groups, layer.out_channels), 1, layer.groups)
    inputs = layer.in_channels / layer.groups * groups_in_block
    block = xp.where(layer.in_channels <= 4, xp.minimum(c["image_block"], c["input_block"]), c["input_block"])
    depth = round_up(xp, layer.taps * round_up(xp, inputs, block), c["sum_block"])
    depth = xp.maximum(depth, c["min_steps"] * c["input_block"])
    return depth * round_up(xp, layer.out_channels, c["output_block"])
