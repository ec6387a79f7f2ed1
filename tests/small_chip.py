"""A chip with round numbers, on which costs can be worked out by hand."""

from hardware.schema import Device
from latency.graph.builder import GraphBuilder

# At 1 MHz a cycle is a microsecond, and at 0.001 GB/s so is a byte.
CONSTANTS = {
    "clock_mhz": 1,
    "macs_per_cycle": 64,
    "vector_values_per_cycle": 1,
    "onchip_kib": 1024,
    "offchip_gb_per_s": 0.001,
    "tile_buffer_kib": 1024,
}
OF_MACHINE = {"array": {"depthwise_macs_per_cycle": 8}, "stream": {"flash_gb_per_s": 0.001}, "engine": {}}


def chip(machine="array", spills="part", fusion=None, operators=None, cores=1, **constants):
    return Device(
        name="small",
        machine=machine,
        cores=cores,
        channel_alignment=8,
        default_precision="int8",
        precisions={"int8": 1, "w4a8": 1, "fp16": 0.5},
        spills=spills,
        fusion=fusion or {},
        constants=CONSTANTS | OF_MACHINE[machine] | constants,
        operators=operators or {},
    )


def convs(*widths, size=8, **options):
    """A chain of convolutions. The first width is the input's."""
    g = GraphBuilder()
    x = g.input(widths[0], size, size)
    for width in widths[1:]:
        x = g.conv(x, width, **options)
    return g.build(x).select({})
