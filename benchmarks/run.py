"""Run the benchmarks, each in a process of its own. The exit status is 1 if a target is missed or a part fails.

NAPARI_PAT_DEVICE names the device; by default a GPU, if there is one. docs/benchmarks.md has the method.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import MISSED, UNAVAILABLE

SPEED = (
    "features",
    "reconstruction",
    "solvers",
    "calibration",
    "simulation",
    "study",
    "viewer",
    "readers",
    "annotation",
    "gpu",
)
QUALITY = ("learned", "networks", "recognition", "recognition_mouse")
VERDICTS = {0: "all met", MISSED: "a target was MISSED", UNAVAILABLE: "not run"}


def screen():
    """What to run a command in, so that it has a display."""
    headless = sys.platform == "linux" and not os.environ.get("DISPLAY")
    return ["xvfb-run", "-a", "-s", "-screen 0 1366x768x24"] if headless and shutil.which("xvfb-run") else []


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"By default {', '.join(SPEED)}. Image quality: {', '.join(QUALITY)}.")
    parts = parser.parse_args().parts or SPEED
    if unknown := set(parts) - {*SPEED, *QUALITY}:
        parser.error(f"there is no part {unknown.pop()!r}")
    statuses = {}
    for part in parts:
        print(f"\n## {part}\n", flush=True)
        statuses[part] = subprocess.call([*screen(), sys.executable, Path(__file__).with_name(f"{part}.py")])
    print()
    for part, status in statuses.items():
        print(f"{part:16}{VERDICTS.get(status, 'FAILED')}")
    sys.exit(any(status not in (0, UNAVAILABLE) for status in statuses.values()))


if __name__ == "__main__":
    main()
