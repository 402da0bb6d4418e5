"""Pretrain the network of `learned` for one learning-rate cycle. `scripts/train-shipped` has the shipped recipe."""

import argparse
import logging
from pathlib import Path

import torch

from napari_pat.training.pretraining.loop import pretrain

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--initial", type=Path, help="a model file to start from")
    parser.add_argument("--rate-scale", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device")
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    print(pretrain(**vars(parser.parse_args())).description.training)
