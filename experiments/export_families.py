"""Export an untrained detector of each family that Ultralytics builds, and timm's classifiers, for families.py.

    YOLO_OFFLINE=true YOLO_AUTOINSTALL=false ULTRALYTICS_PYTHON experiments/export_families.py \\
        ../shared/datasets/aquarium/train/images runs/families/models

It runs in an environment with torch, ultralytics 8.4.190 and timm, and takes about a minute. timm downloads
the ResNet's weights. Files that exist are kept.
"""

import contextlib
import sys
from functools import partial
from pathlib import Path

import timm
import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor
from ultralytics import YOLO

SIZE = 64
DETECTORS = {
    "yolov5u": "yolov5n",
    "yolov6": "yolov6n",
    "yolov8": "yolov8n",
    "yolov9": "yolov9t",
    "yolov10": "yolov10n",
    "yolo11": "yolo11n",
    "yolo26": "yolo26n",
}
CLASSIFIERS = {"resnet18": "resnet18.a1_in1k", "mobilenetv3": "mobilenetv3_small_100"}
"""A name with a tag has trained weights."""


def export_detector(pictures, config, path):
    model = YOLO(f"{config}.yaml")
    # Batch norm that has seen nothing lets the signal die out, and every score would be its bias.
    # If it has seen only noise, pictures give logits in the thousands.
    model.model.train()
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.model(pictures)
    # Where a family has a head that needs no NMS, `nms=False` exports that one.
    Path(model.export(format="onnx", imgsz=SIZE, nms=False, simplify=False)).rename(path)


def export_classifier(name, path):
    model = timm.create_model(name, pretrained="." in name).eval()
    torch.onnx.export(model, torch.zeros(1, 3, 224, 224), path, dynamo=False)


def main(images, folder):
    files = sorted(Path(images).glob("*.jpg"))[::8]
    pictures = torch.stack([to_tensor(Image.open(file).convert("RGB").resize((SIZE, SIZE))) for file in files])
    Path(folder).mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    with contextlib.chdir(folder):
        for export, models in ((partial(export_detector, pictures), DETECTORS), (export_classifier, CLASSIFIERS)):
            for name, source in models.items():
                if not (path := Path(f"{name}.onnx")).exists():
                    export(source, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
