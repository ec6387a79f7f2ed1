"""Photograph parts of a run's report for the README and the tutorial.

    python experiments/report_picture.py runs/bccd-default

It takes a few seconds, needs `chromium` on the path, and writes results/report.png and results/report-search.png.
The detections are left out, since the dataset's images are no part of the project.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageChops

RESULTS = Path(__file__).parent / "results"
MARGIN_PX = 16
SECTIONS = {"report.png": (1, 2), "report-search.png": (3, 4)}
"""The positions of the sections that each picture shows."""
FLAGS = """--headless --disable-gpu --hide-scrollbars --window-size=1160,2400 --no-first-run --disable-sync
--disable-background-networking --disable-component-update"""


def photograph(run: Path, name: str, positions: tuple[int, ...]) -> None:
    shown = ", ".join(f":nth-of-type({position})" for position in positions)
    style = f"<style>header, footer, section:not({shown}) {{ display: none }}</style>"
    with tempfile.TemporaryDirectory() as folder:
        page, shot = Path(folder, "page.html"), Path(folder, "shot.png")
        html = re.sub(r" /\S*/datasets/", " datasets/", (run / "report.html").read_text("utf-8"))
        page.write_text(html.replace("</head>", f"{style}</head>"), "utf-8")
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
        command = ["chromium", *FLAGS.split(), *as_root, f"--user-data-dir={folder}", f"--screenshot={shot}"]
        subprocess.run([*command, page.as_uri()], check=True, capture_output=True)
        image = Image.open(shot).convert("RGB")
    bottom = ImageChops.difference(image, Image.new("RGB", image.size, image.getpixel((0, 0)))).getbbox()[3]
    image.crop((0, 0, image.width, bottom + MARGIN_PX)).save(RESULTS / name, optimize=True)


if __name__ == "__main__":
    for name, positions in SECTIONS.items():
        photograph(Path(sys.argv[1]), name, positions)
