"""Redraw docs/pictures from the demo's synthetic sounds: ``pictures.py [CHROMIUM]``.

The commands are those of the two tutorials. CHROMIUM is the browser, by default ``chromium``.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from asdpool.cli.app import execute

PICTURES = Path(__file__).resolve().parents[1] / "docs/pictures"
VALVE = Path("asdpool-demo/sounds/synthetic_valve")
WIDTH = 1100
# Each picture's page, and the rows of pixels to keep.
SHOTS = {
    "scores": (Path("asdpool-demo/report.html"), 870, 1620),
    "sweep": (Path("study/report.html"), 2090, 2685),
    "alarms": (VALVE / "alarms.html", 20, 1095),
}
FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--hide-scrollbars"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
)


def run(*arguments: str, status: int = 0) -> None:
    if execute(arguments) != status:
        sys.exit(f"asdpool {arguments[0]} failed")


def write_reports() -> None:
    run("demo")
    run("sweep", "asdpool-demo/logmel.zarr", "--out", "study")
    with contextlib.chdir(VALVE):
        run("fit", "train", "--out", "valve.asd")
        recordings = sorted(map(str, Path().glob("test/*source*_000[03].wav")))
        run("detect", "valve.asd", *recordings, "--report", "alarms.html", status=1)


def photograph(browser: str, name: str, page: Path, top: int, bottom: int) -> None:
    shot = Path(f"{name}.png").resolve()
    command = [browser, *FLAGS, f"--user-data-dir={shot.with_suffix('')}", f"--screenshot={shot}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")  # Chromium does not start as root without it
    command += [f"--window-size={WIDTH},{bottom + 200}", page.resolve().as_uri()]
    subprocess.run(command, check=True, capture_output=True, timeout=120)
    with Image.open(shot) as image:
        kept = image.convert("RGB").crop((0, top, WIDTH, bottom))
    kept.quantize(256, Image.Quantize.MAXCOVERAGE).save(PICTURES / shot.name, optimize=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_reports()
        for name, shot in SHOTS.items():
            photograph(sys.argv[1] if sys.argv[1:] else "chromium", name, *shot)
