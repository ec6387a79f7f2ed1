"""A finished network, as `architecture.json` stores it."""

import json
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from hardware.errors import InputError, suggest
from latency.graph.choices import Option, Selection
from latency.graph.ir import Graph
from latency.graph.size import Size
from search_spaces.designer import Offer, Slot
from search_spaces.yolov8 import DFL_BINS, REFERENCES, Scale, yolov8

FORMAT_VERSION = 1


class Architecture(BaseModel):
    """Every decision by its value, so that the network outlives changes to the space that it came from.

    Attributes:
        input_size: height and width in pixels.
        box_bins: values for each side of a box: 16 for a distribution (DFL), 1 for a plain distance.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    layout: Literal["yolov8"] = "yolov8"
    input_size: tuple[PositiveInt, PositiveInt]
    classes: PositiveInt
    box_bins: PositiveInt = DFL_BINS
    choices: dict[str, Option]

    @classmethod
    def reference(cls, name: str, input_size: Size, classes: int) -> Self:
        """A stock network: yolov8n, s, m, l or x."""
        return cls._from_offer(lambda slot: (slot.stock,), REFERENCES[name], input_size, classes, DFL_BINS)

    @classmethod
    def selected(cls, selection: Selection, input_size: Size, classes: int, box_bins: int) -> Self:
        """The network that `selection` picks from a space, without the choices of layers that it leaves out."""
        return cls._from_offer(_stored(selection), _ANY_SCALE, input_size, classes, box_bins)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            content = json.loads(path.read_bytes())
            version = content.get("format_version") if isinstance(content, dict) else None
            if isinstance(version, int) and version > FORMAT_VERSION:
                raise InputError(f"it has format version {version}, and this hwnas reads {FORMAT_VERSION}. Upgrade it.")
            architecture = cls.model_validate(content)
            architecture.graph()
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "the file"
            raise InputError(f"{path}: {place}: {first['msg']}. Compare it with a run's architecture.json.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not JSON ({error}). Give a run's architecture.json.") from None
        return architecture

    def graph(self) -> Graph:
        """The network, without choices or weights."""
        graph = yolov8(_stored(self.choices), _ANY_SCALE, self.input_size, self.classes, self.box_bins)
        return graph.select(self.choices)

    @classmethod
    def _from_offer(cls, offer: Offer, scale: Scale, size: Size, classes: int, box_bins: int) -> Self:
        choices = {choice.name: choice.options[0] for choice in yolov8(offer, scale, size, classes, box_bins).choices}
        return cls(input_size=size, classes=classes, box_bins=box_bins, choices=choices)


# Stored choices replace every stock value, so the scale has no effect.
_ANY_SCALE = REFERENCES["yolov8n"]
_LARGEST = {"width": 8192, "depth": 64, "kernel": 31}


def _stored(selection: Selection) -> Offer:
    def offer(slot: Slot) -> tuple[Option, ...]:
        if slot.name not in selection:
            raise InputError(f"the choice {slot.name!r} is missing. Add it to `choices`.")
        value, limit = selection[slot.name], _LARGEST.get(slot.kind)
        if limit and not (isinstance(value, int) and 1 <= value <= limit):
            raise InputError(f"{slot.name} is {value!r}. Give a whole number from 1 to {limit}.")
        return (value,)

    return offer


def load_architecture(source: str | Path, input_size: Size | None, default_size: Size, classes: int) -> Architecture:
    """A reference network's name, an `architecture.json` or a run's folder, refitted to a size and class count."""
    if str(source) in REFERENCES:
        return Architecture.reference(str(source), input_size or default_size, classes)
    path = Path(source) / "architecture.json" if Path(source).is_dir() else Path(source)
    if not path.is_file():
        raise InputError(
            f"{source} is neither an architecture file nor a known name. {suggest(str(source), REFERENCES)}"
        )
    stored = Architecture.read(path)
    return Architecture.selected(stored.choices, input_size or stored.input_size, classes, stored.box_bins)
