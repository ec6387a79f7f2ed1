"""Repeat or continue a search of revision 1, whose supernet was a whole layout, trained by sampling."""

from pathlib import Path
from typing import NamedTuple, Self

import jax
import numpy as np
from flax import nnx

from hwnas.runs.checkpoints import Checkpoints
from hwnas.runs.settings import Settings
from hwnas.training.muon import Weights
from latency.graph.ir import Graph
from search_spaces.layout import Layout
from search_spaces.spaces import LEAN, Space, load_space
from search_spaces.supernet.module import Supernet

_PREFIX = "training:weights:"


def space_as_begun(name: str, settings: Settings) -> Space:
    """The space of that name or file. In revision 1, RepVGG stood where the built-in spaces now have `LEAN`."""
    space = load_space(name)
    if settings.revision > 1:
        return space
    layouts = tuple(
        Layout(block="repvgg", neck="fpn", strides=each.strides) if each.head == LEAN.head else each
        for each in space.layouts
    )
    return space.model_copy(update={"layouts": layouts})


class SampledSearch(NamedTuple):
    """The weights after `done` steps. The option logits beside them have no counterpart, and are left behind."""

    done: int
    weights: Weights

    @classmethod
    def read(cls, run_folder: Path) -> Self | None:
        if not (run_folder / "checkpoints" / "search").is_dir():
            return None
        checkpoints, weights = Checkpoints(run_folder, "search"), dict[str, dict[str, np.ndarray]]()
        if checkpoints.step is None:
            return None
        for name, array in checkpoints.arrays().items():
            if name.startswith(_PREFIX):
                layer, _, key = name.removeprefix(_PREFIX).rpartition(":")
                weights.setdefault(layer, {})[key] = np.asarray(array)
        return cls(checkpoints.step, weights)

    def supernet(self, graph: Graph) -> Supernet | None:
        """The supernet of `graph`, if these are its weights."""
        definition, state = nnx.split(Supernet(graph))
        shapes = (jax.tree.map(np.shape, each) for each in (self.weights, nnx.to_pure_dict(state)["layers"]))
        return nnx.merge(definition, {"layers": self.weights}) if next(shapes) == next(shapes) else None
