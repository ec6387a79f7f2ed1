"""The layout of a supernet: the block, neck and head that all its networks share. Also the stock YOLOv8 scales."""

from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, Field

from hardware.files import Section, one_of
from search_spaces.blocks import BLOCKS

DFL_BINS = 16
STRIDE_SETS = ((4, 8, 16, 32), (4, 8, 16), (4, 8), (4,), (8, 16, 32), (8, 16), (16, 32), (8,), (16,), (32,))


def _known_strides(strides: tuple[int, ...]) -> tuple[int, ...]:
    if strides not in STRIDE_SETS:
        raise ValueError(f"a head cannot have the strides {list(strides)}. Use neighbours from 4 to 32, in order")
    return strides


BlockName = Annotated[str, one_of("block", BLOCKS, " Load one of your own with --blocks")]
Strides = Annotated[tuple[int, ...], AfterValidator(_known_strides)]
Neck = Literal["pan", "fpn", "fpn_transposed"]
Pooling = Literal["serial", "residual"]
HeadKind = Literal["decoupled", "coupled"]
BoxBins = Annotated[int, Field(ge=1, le=64)]


class HeadBranch(Section):
    """Values that each anchor predicts beside its box and its classes. A task gives them their meaning.

    Attributes:
        role: names the branch and its outputs.
        shape: of one anchor's values, such as 17 keypoints by 3.
        prototype_stride: if given, the values weigh as many maps of the whole picture, which are one more output.
            Their stride is a choice from this to 8. So is their number, of which `shape` is the stock value.
    """

    role: Annotated[str, Field(pattern=r"^[a-z]{1,32}$")]
    shape: Annotated[tuple[Annotated[int, Field(ge=1, le=1024)], ...], Field(min_length=1, max_length=2)]
    prototype_stride: Literal[4, 8] | None = None

    def __str__(self) -> str:
        return "prototypes" if self.prototype_stride else f"{self.role} {'x'.join(map(str, self.shape))}"


HeadBranches = Annotated[tuple[HeadBranch, ...], Field(max_length=4)]


class Layout(Section):
    """By default, YOLOv8's.

    Attributes:
        neck: a concatenating path-aggregation network, or an additive pyramid that upsamples by nearest neighbour
            or by transposed convolution.
        pool_kernel: of the pyramid pooling; two 3x3 pools do the work of each 5x5 one.
        pooling: whether all features pass through the pyramid pooling, or it is added to them and may be left out.
        head: whether boxes and classes each have their own convolutions, or share them.
        strides: of the head's feature maps.
        box_bins: values for each side of a box: 16 for a distribution (DFL), 1 for a plain distance.
        nms: false for a one-to-one head, which scores one anchor for each object.
        channels: of the input; 1 for grey.
        branches: of the head, beside those for boxes and classes.
    """

    block: BlockName = "c2f"
    neck: Neck = "pan"
    pool_kernel: Literal[3, 5] = 5
    pooling: Pooling = "serial"
    head: HeadKind = "decoupled"
    strides: Strides = (8, 16, 32)
    box_bins: BoxBins = DFL_BINS
    nms: bool = True
    channels: Literal[1, 3] = 3
    branches: HeadBranches = ()

    def __str__(self) -> str:
        boxes = {DFL_BINS: "", 1: ", direct boxes"}.get(self.box_bins, f", {self.box_bins} bins")
        extras = ", residual pooling" * (self.pooling == "residual") + ", coupled head" * (self.head == "coupled")
        extras += boxes + ("" if self.nms else ", no NMS") + (", grey" if self.channels == 1 else "")
        extras += "".join(f", {branch}" for branch in self.branches)
        return f"{self.block}, {self.neck}, strides {'/'.join(map(str, self.strides))}{extras}"


class Scale(NamedTuple):
    """The stock network's channels at strides 2 to 32, and units in each backbone stage and in each neck block."""

    widths: tuple[int, int, int, int, int]
    stage_depths: tuple[int, int, int, int]
    neck_depth: int

    def width_at(self, stride: int) -> int:
        return self.widths[stride.bit_length() - 2]


REFERENCES = {
    "yolov8n": Scale((16, 32, 64, 128, 256), (1, 2, 2, 1), 1),
    "yolov8s": Scale((32, 64, 128, 256, 512), (1, 2, 2, 1), 1),
    "yolov8m": Scale((48, 96, 192, 384, 576), (2, 4, 4, 2), 2),
    "yolov8l": Scale((64, 128, 256, 512, 512), (3, 6, 6, 3), 3),
    "yolov8x": Scale((80, 160, 320, 640, 640), (3, 6, 6, 3), 3),
}
