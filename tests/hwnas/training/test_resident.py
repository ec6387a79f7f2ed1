"""The on-device data path, run on the CPU and held to the host's."""

import jax
import numpy as np
import pytest
from PIL import Image

from hwnas.datasets import Sample
from hwnas.datasets.augmentation import NO_AUGMENTATION, Augmentation
from hwnas.datasets.loader import Loader
from hwnas.training import resident
from hwnas.training.accelerators import Placement

SIZE = (32, 48)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """Noise, in which any slip shows: wide, tall, at training size, and smaller than that."""
    folder, random, made = tmp_path_factory.mktemp("noise"), np.random.default_rng(0), []
    for width, height in [(200, 90), (70, 120), (48, 30), (20, 16), (97, 61)]:
        Image.fromarray(random.integers(256, size=(height, width, 3), dtype=np.uint8)).save(folder / f"{width}.png")
        boxes, labels = np.float32([[2, 3, width / 2, height - 1]]), np.int32([0])
        made.append(Sample(folder / f"{width}.png", width, height, 0, boxes, labels, labels > 0, boxes[:0], labels[:0]))
    return made


@pytest.mark.parametrize("grey", [False, True])
def test_the_device_paints_the_frames_of_the_host(samples, grey, monkeypatch):
    monkeypatch.setattr(resident, "_UPLOAD_BYTES", 2 * 32 * 48 * 6)
    loader = Loader(samples, SIZE, 32, seed=0, grey=grey)
    pictures, paint = resident.upload(loader, Placement(32)), jax.jit(resident.paint, static_argnums=(1, 3))

    def errors(augmentation):
        plan, batch = loader.plan(3, augmentation), loader.batch(3, augmentation)
        jax.tree.map(np.testing.assert_array_equal, plan[1:], batch[1:])
        frames = paint(plan.images, SIZE, pictures, grey)
        assert (frames.shape, frames.dtype) == (batch.images.shape, np.uint8)
        return np.asarray(frames, int) - batch.images

    assert abs(errors(NO_AUGMENTATION)).max() <= grey
    assert abs(errors(Augmentation(mosaic=0.7, hue=0, saturation=0, value=0))).max() <= 1
    # OpenCV's hue is in fixed point. Where it rounds the other way, a colour turns by 2 degrees: up to 9 levels.
    # Its way back to RGB rounds down in whole vectors of pixels, whose length depends on the processor.
    coloured = errors(Augmentation(mosaic=0.7))
    assert np.isin(coloured, (0, 1)).mean() > 0.99 and coloured.mean() < 0.35 and abs(coloured).max() <= 12
