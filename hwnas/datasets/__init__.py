"""Detection datasets: the YOLO, COCO and Pascal VOC readers, cleaning, and the training loader."""

from hwnas.datasets.dataset import Dataset, Sample
from hwnas.datasets.reading import load_dataset
from hwnas.datasets.synthetic import synthetic_dataset

__all__ = ["Dataset", "Sample", "load_dataset", "synthetic_dataset"]
