"""A block of one's own: `hwnas search --blocks ghost_block.py ...`"""

import hwnas


@hwnas.block
def ghost(g, x, width, depth, residual):
    """Half of the channels come from a convolution, and the other half from a cheap depthwise one on those."""
    activation, half = g.nonlinearity(), g.width(width // 2)
    for _ in range(depth):
        dense = g.conv(x, half, activation=activation)
        x = g.concat([dense, g.depthwise(dense, activation=activation)])
    return x
