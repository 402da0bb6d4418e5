"""Calibrate an artery model on fresh arteries at 6 to 42 dB, whatever noise it was trained with."""

import argparse
from dataclasses import replace

import torch

import napari_pat as pat
from napari_pat.core.progress import finish
from napari_pat.nets.irr_calibration import CALIBRATION_KEY
from napari_pat.physics.conditioning import Filters
from napari_pat.training.trainer import Trainer

SEED = 102  # neither trained nor tested on

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("output")
arguments = parser.parse_args()

model, data = pat.load_model(arguments.model), pat.Dataset.simulated("artery", balanced=True, count=260, seed=SEED)
data.pool = lambda validation: list(range(len(data)))  # every artery is held out
trainer = Trainer(model.build(), data, torch.device("cpu"), Filters(), SEED, fine_tuning=True)
calibration = finish(trainer.calibrate_steps(model, model.description.training["examples"]))
training = model.description.training | {CALIBRATION_KEY: calibration.model_dump()}
description = model.description.model_copy(update={"training": training})
replace(model, description=description).save(arguments.output, overwrite=True)
