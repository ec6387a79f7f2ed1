"""Search a Flax model of your own, with a block of your own, under a latency budget.

    python examples/own_flax_model.py

hwnas supplies only the cost. The model, its loss and its training loop are plain Flax and Optax. It takes under
a minute, and ends with a network inside the budget that still tells the four patterns apart.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import hwnas

SIZE, CHANNELS, CLASSES, BLOCKS = 8, 16, 4, 2
WIDTHS, KERNELS = (16, 32, 64), (1, 3)


def describe_costs() -> hwnas.CostModel:
    """The model as the chip sees it: one call for each layer, with the same choices in the same order."""
    g = hwnas.GraphBuilder()
    x = g.conv(g.input(1, SIZE, SIZE), CHANNELS, activation="relu")
    for index in range(BLOCKS):
        with g.scope(f"block{index}"):
            width, kernel = g.choice("width", WIDTHS), g.choice("kernel", KERNELS)
            gated = g.multiply(g.conv(x, width, kernel=kernel), g.conv(x, width, activation="sigmoid"))
            x = g.add(x, g.conv(gated, CHANNELS, activation="relu"))
    return hwnas.cost_model(g.build(g.conv(g.global_average_pool(x), CLASSES)), "stm32n6")


class GatedBlock(nnx.Module):
    """A residual gated unit. Masks on its largest form stand for its narrower widths and its smaller kernel."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.centre = nnx.Linear(CHANNELS, max(WIDTHS), rngs=rngs)
        self.ring = nnx.Conv(CHANNELS, max(WIDTHS), (3, 3), use_bias=False, rngs=rngs)
        self.gate = nnx.Linear(CHANNELS, max(WIDTHS), rngs=rngs)
        self.project = nnx.Linear(max(WIDTHS), CHANNELS, rngs=rngs)

    def __call__(self, x: jax.Array, width: jax.Array, kernel: jax.Array) -> jax.Array:
        kept = width @ (jnp.arange(max(WIDTHS)) < jnp.array(WIDTHS)[:, None])
        values = self.centre(x) + kernel[KERNELS.index(3)] * self.ring(x)
        return x + nnx.relu(self.project(values * nnx.sigmoid(self.gate(x)) * kept))


class Classifier(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.stem = nnx.Linear(1, CHANNELS, rngs=rngs)
        self.blocks = nnx.List([GatedBlock(rngs) for _ in range(BLOCKS)])
        self.head = nnx.Linear(CHANNELS, CLASSES, rngs=rngs)

    def __call__(self, images: jax.Array, architecture: jax.Array) -> jax.Array:
        x = nnx.relu(self.stem(images))
        for block, width, kernel in zip(self.blocks, architecture[::2], architecture[1::2], strict=True):
            x = block(x, width, kernel)
        return self.head(x.mean(axis=(1, 2)))


def stripes(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy stripes in four directions, which no network of 1x1 kernels can tell apart."""
    labels = rng.integers(CLASSES, size=count)
    directions = np.array([(1, 0), (0, 1), (1, 1), (1, -1)])[labels]
    phase = np.einsum("nd,dhw->nhw", directions, np.indices((SIZE, SIZE))) + rng.uniform(0, 4, (count, 1, 1))
    return (np.sin(phase * np.pi / 2) + rng.normal(0, 0.3, phase.shape))[..., None], labels


def main(steps: int = 400) -> dict[str, float]:
    cost = describe_costs()
    counts = cost.option_mask.sum(axis=1)
    least, most = (float(cost.discrete(indices).latency_ms) for indices in (0 * counts, counts - 1))
    budget_ms = least + 0.25 * (most - least)

    structure, weights = nnx.split(Classifier(nnx.Rngs(0)))
    parameters = {"weights": weights, "logits": jnp.zeros(cost.option_mask.shape)}
    optimizer = optax.partition({"weights": optax.adam(0.01), "logits": optax.adam(0.03)}, {k: k for k in parameters})

    def loss(parameters, images, labels, key, pressure):
        logits = parameters["logits"]
        soft = cost.probabilities(logits)
        drawn = jax.random.categorical(key, jnp.where(cost.option_mask, logits, -jnp.inf))
        # One real network runs forward, and its gradient flows to the probabilities.
        architecture = jax.nn.one_hot(drawn, logits.shape[1]) + soft - jax.lax.stop_gradient(soft)
        scores = nnx.merge(structure, parameters["weights"])(images, architecture)
        excess = nnx.relu(cost(architecture).latency_ms - budget_ms) / (most - least)
        return optax.softmax_cross_entropy_with_integer_labels(scores, labels).mean() + pressure * excess

    @jax.jit
    def step(parameters, state, *batch):
        updates, state = optimizer.update(jax.grad(loss)(parameters, *batch), state)
        return optax.apply_updates(parameters, updates), state

    rng, state = np.random.default_rng(0), optimizer.init(parameters)
    for index in range(steps):
        # Weights train alone at first, or cheap options would win before the others had learnt anything.
        pressure = float(index > steps // 4)
        parameters, state = step(parameters, state, *stripes(rng, 16), jax.random.key(index), pressure)

    best = cost.probabilities(parameters["logits"]).argmax(axis=1)
    images, labels = stripes(rng, 256)
    scores = nnx.jit(Classifier.__call__)(
        nnx.merge(structure, parameters["weights"]), images, np.eye(max(counts))[best]
    )
    print(cost.selection(best))
    return {
        "accuracy": float((scores.argmax(axis=1) == labels).mean()),
        "latency_ms": float(cost.discrete(best).latency_ms),
        "budget_ms": budget_ms,
        "largest_ms": most,
    }


if __name__ == "__main__":
    print(", ".join(f"{name} {value:.3f}" for name, value in main().items()))
