import re
import tomllib
from pathlib import Path

import numpy as np

import napari_pat as pat
from napari_pat.workflows.recipe import Recipe

DOCS = Path(__file__).parents[2] / "docs"


def code(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_tutorial_leads_from_a_study_to_its_plot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in code("tutorial.md", "python"):
        exec(block, names)
    course = names["course"]
    assert 15 not in course.index
    np.testing.assert_allclose(course, [[0.6, 0.6]] * 5 + [[0.85, 0.7]] * 6, atol=0.02)
    assert (tmp_path / "so2.png").is_file()
    assert pat.batch("study", "results/recipe_used.toml", "results")["skipped"].all()


def test_the_manuals_recipe_is_sound():
    (text,) = code("batches.md", "toml")
    assert list(Recipe(tomllib.loads(text)).tables) == ["calibrate", "reconstruct", "unmix", "measure", "write"]
