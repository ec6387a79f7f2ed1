"""What a run was asked to do."""

import hashlib
import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from hardware.errors import InputError
from hardware.load import DeviceLike, shipped_names
from hardware.schema import Device
from hwnas.datasets import Dataset, load_dataset, synthetic_dataset
from latency.graph.size import Size

_LOCATIONS = {"data", "device", "latency_table", "architecture"}


class Settings(BaseModel):
    """All that reproduces a run. Files are named as the user gave them, and identified by `digests`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    command: Literal["search", "train"]
    data: str | None
    device: str
    input_size: tuple[int, int]
    epochs: PositiveInt
    batch_size: Annotated[int, Field(ge=2)]
    seed: NonNegativeInt
    architecture: str | None = None
    space: str | None = None
    dfl: bool | None = None
    max_latency_ms: PositiveFloat | None = None
    max_memory_kib: PositiveFloat | None = None
    max_weights_kib: PositiveFloat | None = None
    latency_table: str | None = None
    digests: dict[str, str]

    @classmethod
    def checked(cls, **values: Any) -> Self:
        try:
            return cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{first['loc'][0]} is {first['input']!r}. {first['msg']}.") from None

    def differences(self, other: "Settings") -> list[str]:
        """How `other` differs, in words. A file that has only moved is no difference."""
        own, theirs = self.model_dump(exclude=_LOCATIONS), other.model_dump(exclude=_LOCATIONS)
        own_digests, their_digests = own.pop("digests"), theirs.pop("digests")
        changed = [f"{key} was {own[key]}, not {theirs[key]}" for key in own if own[key] != theirs[key]]
        files = sorted(key for key in own_digests | their_digests if own_digests.get(key) != their_digests.get(key))
        return changed + [f"the {key.replace('_', ' ')} was another" for key in files]

    def steps(self, images: int) -> int:
        """Batches in the whole run."""
        return -(-self.epochs * images // self.batch_size)


def digest(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[:16]


def identify_device(given: DeviceLike, device: Device) -> tuple[str, str]:
    """A device's name as given, and its digest. A shipped one goes by name, so that its runs outlive a new fit."""
    if isinstance(given, str) and given in shipped_names():
        return given, given
    return device.name if isinstance(given, Device) else str(given), digest(
        device.model_dump_json(exclude_defaults=True)
    )


def read_labels(data: str | Path | None) -> Dataset:
    """The dataset. Without `data` it is the synthetic one, whose images are written only once a run starts."""
    if data is not None:
        return load_dataset(data)
    with tempfile.TemporaryDirectory() as folder:
        return synthetic_dataset(folder)


def default_size(dataset: Dataset) -> Size:
    return (128, 128) if dataset.synthetic else (256, 256)


def default_epochs(dataset: Dataset) -> int:
    """100 passes, or for a small dataset enough to show the network 30,000 images, up to 300 passes."""
    return 30 if dataset.synthetic else min(300, max(100, round(30_000 / len(dataset.splits["train"]))))
