"""Recipes: a chain of steps as plain data, in a dict or a TOML file."""

import hashlib
import json
import re
import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from napari_pat import __version__
from napari_pat.core.calibration import Calibration, is_grid_calibrated
from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.medium import Medium
from napari_pat.core.paths import get_relative_path, strip_directories
from napari_pat.core.regions import Region
from napari_pat.io.overwriting import write_bytes
from napari_pat.nets.model import Model
from napari_pat.workflows.recipe_analysis import Measure, Recognize, Unmix, Write
from napari_pat.workflows.recipe_imaging import Autofocus, Calibrate, Read, Reconstruct, Select, Steady
from napari_pat.workflows.recipe_work import Step, Tables

VERSION = 1
MAX_BYTES = 2**26
# They run in this order, whatever the order in the recipe.
STEPS: dict[str, type[Step]] = {
    step.name: step
    for step in (Read, Select, Calibrate, Autofocus, Recognize, Reconstruct, Steady, Unmix, Measure, Write)
}


class Recipe:
    """A checked recipe, from a dict or the path of a TOML file. Files that it names are relative to that file.

    Attributes:
        tables: Each step's settings, as plain data with absolute paths.
        source: The file that it was read from.
    """

    def __init__(self, recipe: "Recipe | Mapping[str, Any] | str | PathLike[str]"):
        self.source: Path | None = None
        if isinstance(recipe, Recipe):
            self.source, recipe = recipe.source, recipe.tables
        elif isinstance(recipe, str | PathLike):
            self.source = Path(recipe).expanduser().absolute()
            recipe = _load(self.source)
        if not isinstance(recipe, Mapping):
            raise PatError(f"A recipe is a dict or the path of a TOML file, not {type(recipe).__name__}.")
        given = _plain({name: {} if table is None else table for name, table in recipe.items()})
        if (version := given.pop("version", VERSION)) != VERSION:
            raise PatError(f"The recipe has version {version!r}, but only {VERSION} is known. Update napari-pat.")
        problems = [f"There is no step {name!r}. The steps are: {', '.join(STEPS)}." for name in given.keys() - STEPS]
        self.tables: Tables = {name: given[name] for name in STEPS if name in given}
        for name, table in self.tables.items():
            try:
                self._check(name, table)
            except PatError as error:
                problems.append(str(error))
        if not problems and "autofocus" in given and {"sound_speed", "medium"} & set(given.get("reconstruct", {})):
            problems.append("The recipe has both autofocus and a sound speed or medium of its own. Remove one.")
        if (
            not problems
            and "calibrate" in given
            and ("autofocus" in given or "calibration" in given.get("reconstruct", {}))
        ):
            problems.append("The recipe has calibrate, and also autofocus or a `calibration` of its own. Remove one.")
        if not problems and "recognize" in given and given.get("calibrate", {}).get("sound_speed_map"):
            problems.append("The step recognize takes one sound speed, not a map. Remove `sound_speed_map`.")
        if "recognize" in given and "steady" in given:
            problems.append("Recognised labels would not follow the frames that steady moves or drops. Remove one.")
        if problems:
            raise PatError("\n".join(problems))

    def _check(self, name: str, table: Any) -> None:
        if not isinstance(table, dict):
            raise PatError(f"The step {name!r} needs a table of settings, which may be empty, not {table!r}.")
        for key in STEPS[name].files(table):
            path = (self.source.parent if self.source else Path.cwd()) / Path(table[key]).expanduser()
            if not path.is_file():
                raise PatError(f"The step {name!r} needs the file {path}, which is missing.")
            table[key] = str(path.resolve())
        STEPS[name](table)

    def steps(self) -> dict[str, Step]:
        """Fresh steps for one scan."""
        chosen = (name for name, step in STEPS.items() if step.implied or name in self.tables)
        return {name: STEPS[name](self.tables.get(name, {})) for name in chosen}

    def files(self) -> list[Path]:
        """The files that the steps read."""
        return [Path(table[key]) for name, table in self.tables.items() for key in STEPS[name].files(table)]

    def fingerprint(self) -> str:
        """Changes with whatever changes the results: a setting, the content of a file, or the software."""
        # Files count by name and content, so that a study and its recipe can move.
        effects = strip_directories({name: step.effect() for name, step in self.steps().items()})
        # Beside `recognize`, even a default that is spelled out decides whose image is kept.
        both = "recognize" in self.tables and bool(self.tables.get("reconstruct"))
        digest = hashlib.sha256(json.dumps([__version__, effects, both], sort_keys=True).encode())
        for path in self.files():
            digest.update(path.read_bytes())
        return digest.hexdigest()

    def toml(self, folder: Path | None = None) -> str:
        """The text of a recipe file. Files are named relative to `folder`, so that both can move."""
        tables = {name: dict(table) for name, table in self.tables.items()}
        for name, table in tables.items():
            for key in STEPS[name].files(table):
                if folder:
                    table[key] = get_relative_path(Path(table[key]), folder)
        text = tomli_w.dumps({"version": VERSION} | tables)
        # tomli-w gives each number of a list a line of its own.
        return re.sub(r"\[\n((?: +[-+.\de]+,\n)+) *\]", lambda found: f"[{' '.join(found[1].split())[:-1]}]", text)

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write a TOML file. It replaces only a recipe, and one with comments only with `overwrite`."""
        path = Path(path).expanduser().resolve()
        write_bytes(path, self.toml(path.parent).encode(), inputs=self.files(), overwrite=overwrite)

    def python(self, path: str | PathLike[str] | None, **own: list[str]) -> str:
        """A script that takes one scan through the steps. `own` gives lines in the place of a step's, by its name."""
        lines = [line for name, step in self.steps().items() for line in own.get(name, step.python(self.tables))]
        return "\n".join(["import napari_pat as pat", "", *([f"path = {str(path)!r}"] if path else []), *lines, ""])


def tables_of(image: Image) -> Tables:
    """The steps that made an image or a map, as its provenance tells them."""
    made = image.provenance
    tables = {"unmix": dict(made["unmix"])} if "unmix" in made else {}
    made = made["image"] if tables else made
    known = {"reconstruct": "arguments", "steady": "steady"}
    tables = {step: dict(made[key]) for step, key in known.items() if key in made} | tables
    if arguments := tables.get("reconstruct"):
        # What was estimated from this scan is estimated anew from each of the recipe's.
        if is_grid_calibrated(made):
            del arguments["grid"]
        if (calibration := arguments.pop("calibration", "none")) == "none":
            arguments["calibration"] = "none"
        elif calibration != "auto":
            tables["calibrate"] = {"sound_speed_map": True} if "sound_speed_map" in calibration else {}
    return tables


def _load(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise PatError(f"{path.name} is too large for a recipe. Check that it is the right file.")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise PatError(f"Cannot read the recipe {path}: {error.strerror}.") from error
    except ValueError as error:
        raise PatError(f"{path.name} is not a TOML file in UTF-8: {error}.") from error


def _plain(value: Any) -> Any:
    """What TOML can hold. It has no null, so a setting of None is left out and takes its default."""
    if isinstance(value, Grid | Medium | Region):
        value = vars(value)
    if isinstance(value, Calibration):
        value = value.to_dict()
    if isinstance(value, Model) and value.path:
        return str(value.path)
    if isinstance(value, Mapping):
        if value.get("calibration", "") is None:  # which is not its default
            value = {**value, "calibration": "none"}
        return {str(key): _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, str | int | float | PathLike):
        return str(value) if isinstance(value, PathLike) else value
    raise PatError(f"A recipe holds plain values, not a {type(value).__name__}. Save that to a file and give its path.")
