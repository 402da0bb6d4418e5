import ast
import os
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path
from unittest.mock import patch

from hatchling.builders.wheel import WheelBuilder

import napari_pat as pat

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def name_in(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def test_the_dependencies_are_exactly_what_the_source_imports():
    modules = set()
    for file in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module.partition(".")[0])
    # Triton comes with torch's CUDA builds, at the version that they pin.
    extras, owners = {"distributed", "kwave", "pmcx", "triton"}, packages_distributions()
    imported = {name_in(owners[name][0]) for name in modules - sys.stdlib_module_names - extras - {"napari_pat"}}
    assert imported == set(map(name_in, PROJECT["dependencies"]))


def test_the_published_page_links_to_the_release_in_its_repository():
    home, tag = "https://example.org/lab/napari-pat", f"v{pat.__version__}"
    with patch.dict(os.environ, NAPARI_PAT_REPOSITORY=home):
        page = WheelBuilder(str(ROOT)).metadata.core
    assert page.urls["Source Code"] == home and page.urls["Bug Tracker"] == f"{home}/issues"
    assert f"]({home}/raw/{tag}/docs/images/viewer.png)" in page.readme
    assert f"]({home}/blob/{tag}/docs/viewer.md)" in page.readme
    assert "](https://napari.org)" in page.readme and not re.search(r"\]\((?!https:|#)", page.readme)


def test_the_citation_and_the_changelog_name_this_version():
    assert f"\nversion: {pat.__version__}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")
    assert f"\n## {pat.__version__}\n" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
