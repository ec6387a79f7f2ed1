"""The limits that a network must keep on a device, and the two ways of costing it against them."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hardware.schema import Device
from hwnas.deploy.export import write_onnx
from latency.differentiable import Cost, CostModel, cost_model
from latency.graph.choices import Option
from latency.graph.ir import Graph
from latency.graph.onnx_reader import read_onnx
from latency.simulator import simulate
from latency.tables import LatencyTable, table_latency


class Measure(NamedTuple):
    name: str
    unit: str
    flag: str


MEASURES = (
    Measure("latency", "ms", "--max-latency-ms"),
    Measure("peak memory", "KiB", "--max-memory-kib"),
    Measure("weights", "KiB", "--max-weights-kib"),
    Measure("latency by the table", "ms", "--max-latency-ms"),
)
"""The entries of every vector of costs or limits. The last is there only with a latency table."""


@dataclass(frozen=True)
class Budgets:
    device: Device
    latency_ms: float | None = None
    memory_kib: float | None = None
    weights_kib: float | None = None
    table: LatencyTable | None = None

    @property
    def measures(self) -> tuple[Measure, ...]:
        return MEASURES[:3] if self.table is None else MEASURES

    @property
    def limits(self) -> np.ndarray:
        """(measures,), infinite where there is no budget."""
        limits = (self.latency_ms, self.memory_kib, self.weights_kib, self.latency_ms)[: len(self.measures)]
        return np.array([np.inf if limit is None else limit for limit in limits])

    def simulate(self, graph: Graph) -> np.ndarray:
        """The costs of a graph that was read from a file, (measures,)."""
        plan = simulate(graph, self.device)
        by_table = [] if self.table is None else [table_latency(graph, self.device, self.table).latency_ms]
        return np.array([plan.latency_ms, plan.peak_memory_kib, plan.weights_kib, *by_table])

    def overruns(self, costs: np.ndarray) -> list[str]:
        return [
            f"{measure.name} is {cost:.4g} {measure.unit}, over the budget of {limit:g}"
            for measure, cost, limit in zip(self.measures, costs, self.limits, strict=True)
            if not cost <= limit
        ]


class SpaceCosts:
    """Costs of the networks of one space. A network is the index of an option for each choice, (choices,)."""

    def __init__(self, space: Graph, budgets: Budgets) -> None:
        self.space, self.budgets = space, budgets
        tables = [None] if budgets.table is None else [None, budgets.table]
        models = [cost_model(space, budgets.device, table) for table in tables]
        self.option_mask = np.asarray(models[0].option_mask, bool)

        def vector(cost_of: Callable[[CostModel], Cost]) -> jax.Array:
            return jnp.stack([*cost_of(models[0]), *(cost_of(model).latency_ms for model in models[1:])])

        self._predict = jax.jit(jax.vmap(lambda network: vector(lambda model: model.discrete(network))))
        self._gradient = jax.jit(jax.jacrev(lambda gates: vector(lambda model: model(gates))))
        self._moves = np.argwhere(self.option_mask)

    @property
    def batch(self) -> int:
        """How many networks `predict` costs for the price of one."""
        return len(self._moves)

    def predict(self, networks: np.ndarray) -> np.ndarray:
        """By the differentiable model: (n, choices) to (n, measures), for n up to `batch`."""
        padded = np.resize(networks, (self.batch, networks.shape[1])).astype(np.int32)
        return np.asarray(self._predict(padded), np.float64)[: len(networks)]

    def gradient(self, network: np.ndarray) -> np.ndarray:
        """Of each cost for the gates that select `network`, (measures, choices, options)."""
        return np.asarray(self._gradient(self.gates(network)), np.float64)

    def neighbours(self, network: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every network that differs in one choice or none, (n, choices), and their predicted costs."""
        networks = np.tile(network, (self.batch, 1))
        networks[np.arange(self.batch), self._moves[:, 0]] = self._moves[:, 1]
        return networks, self.predict(networks)

    def simulate(self, network: np.ndarray) -> np.ndarray:
        """By the simulator reading the exported file, (measures,)."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "candidate.onnx"
            write_onnx(self.space.select(self.selection(network)), self.budgets.device, path)
            return self.budgets.simulate(read_onnx(path))

    def gates(self, network: np.ndarray) -> np.ndarray:
        return np.eye(self.option_mask.shape[1], dtype=np.float32)[network]

    def selection(self, network: np.ndarray) -> dict[str, Option]:
        return {choice.name: choice.options[index] for choice, index in zip(self.space.choices, network, strict=True)}
