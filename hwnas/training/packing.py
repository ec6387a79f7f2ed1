"""A network's hundreds of parameter arrays as a few, since XLA compiles the optimiser anew for each array."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

Key = tuple[str, str]
"""A layer's name, and `kernel`, `scale` or `bias`."""

Layers = dict[str, dict[str, Any]]


class Packed(NamedTuple):
    """`matrices` holds the hidden kernels stacked by size, (count, inputs, outputs). `rest` is one vector."""

    matrices: dict[str, Any]
    rest: Any


class Packing:
    def __init__(self, layers: Layers) -> None:
        self._shapes = {(name, key): array.shape for name, arrays in layers.items() for key, array in arrays.items()}
        self._stacks: dict[tuple[int, int], list[Key]] = defaultdict(list)
        self._rest: list[Key] = []
        for (name, key), shape in sorted(self._shapes.items()):
            # A depthwise kernel is no matrix, and the head's last ones, which have no batch norm, are not hidden.
            if key == "kernel" and shape[2] > 1 and "scale" in layers[name]:
                self._stacks[math.prod(shape[:3]), shape[3]].append((name, key))
            else:
                self._rest.append((name, key))

    def pack(self, layers: Layers) -> Packed:
        """On the host."""
        matrices = {
            f"{rows}x{columns}": np.stack(
                [np.reshape(np.asarray(layers[name][key]), (rows, columns)) for name, key in keys]
            )
            for (rows, columns), keys in self._stacks.items()
        }
        return Packed(matrices, np.concatenate([np.asarray(layers[name][key]).ravel() for name, key in self._rest]))

    def unpack(self, xp: Any, packed: Packed) -> Layers:
        """With `xp` as NumPy or `jax.numpy`. It splits, because the gradient of a slice would be a padded copy."""
        ends = np.cumsum([math.prod(self._shapes[key]) for key in self._rest])
        parts = dict(zip(self._rest, xp.split(packed.rest, ends[:-1]), strict=True))
        for (rows, columns), keys in self._stacks.items():
            parts |= zip(keys, xp.split(packed.matrices[f"{rows}x{columns}"], len(keys)), strict=True)
        layers: Layers = defaultdict(dict)
        for (name, key), part in parts.items():
            layers[name][key] = part.reshape(self._shapes[name, key])
        return dict(layers)
