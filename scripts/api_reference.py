"""Write docs/api.md from the signatures, docstrings and settings of the public names."""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import napari_pat as pat
from napari_pat.core.settings import Settings
from napari_pat.plugin.fields import fields_of

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
INTRODUCTION = """# API reference

Every name of `import napari_pat as pat`. Values are in SI units (m, s, Hz, m/s), except wavelengths (nm), `snr` (dB)
and `attenuation` (dB/(MHz^power cm)). `device` is `"cpu"`, `"cuda"`, `"cuda:1"` or `"mps"`, and by default a GPU if
there is one. `python scripts/api_reference.py` writes this page from the docstrings."""
SECTIONS = {
    "Values": "Acquisition Scan Grid Image Labels Region Medium",
    "Files and the viewer": "read write show",
    "Reconstruction": "reconstruct calibrate Calibration autofocus estimate_uncertainty",
    "Simulation": "array phantom simulate",
    "Evaluation": "evaluate compare study",
    "Training and recognition": "Dataset train load_model build_network recognize score cross_validate",
    "Unmixing and batches": "unmix steady measure project batch",
    "Errors": "PatError PatWarning",
}
# What the functions return, which has no public name of its own.
RESULTS = (
    "nets.model:Model",
    "training.dataset:Example",
    "methods.recognition:Recognition",
    "analysis.recognition_scores:Scores",
    "analysis.projection:Projection",
    "analysis.unmixing:Maps",
    "workflows.comparison:Comparison",
    "workflows.batch:BatchJob",
)
# The settings that a function takes as keywords: one model, or a registry of them.
KEYWORDS = {
    "reconstruct": "methods.registry:METHODS",
    "array": "core.arrays:ARRAYS",
    "phantom": "phantoms.registry:PHANTOMS",
    "train": "training.run:Run",
    "build_network": "nets.registry:NETWORKS",
    "unmix": "analysis.spectral_model:UnmixSettings",
    "steady": "analysis.motion:SteadySettings",
}


def reference() -> str:
    """The page's text."""
    index = [f"{title} | {', '.join(map(_link, names.split()))}" for title, names in SECTIONS.items()]
    parts = [INTRODUCTION, _table("Topic | Names", index)]
    for title, names in SECTIONS.items():
        parts.append(f"## {title}")
        for name in names.split():
            parts += _entry(getattr(pat, name), f"pat.{name}")
            if name in KEYWORDS:
                parts += _settings(resolve_name(f"napari_pat.{KEYWORDS[name]}"))
    parts.append("## Results")
    for home in RESULTS:
        parts += _entry(resolve_name(f"napari_pat.{home}"), None)
    return "\n\n".join(parts) + "\n"


def _link(name: str) -> str:
    return f"[`{name}`](#{name.lower()})"


def _entry(thing: Any, called: str | None) -> Iterator[str]:
    yield f"### `{thing.__name__}`"
    if called and not inspect.isabstract(thing) and not (inspect.isclass(thing) and issubclass(thing, Exception)):
        yield f"```\n{_call(called, thing)}\n```"
    yield _prose(thing)
    members = {name: member for name, member in vars(thing).items() if inspect.isclass(thing) and name[0] != "_"}
    listed = []
    for name, member in members.items():
        if isinstance(member, staticmethod):  # another way to make one
            yield from (f"#### `{thing.__name__}.{name}`", f"```\n{_call(f'{called}.{name}', member)}\n```")
            yield _prose(member)
        elif isinstance(member, property | cached_property) and member.__doc__:
            listed.append(f"- `.{name}`: {_line(member.__doc__)}")
        elif inspect.isroutine(member) and member.__doc__ and not _serves_training(thing):
            listed.append(f"- `{_call(f'.{name}', getattr(thing, name), width=1000)}`: {_line(member.__doc__)}")
    if listed:
        yield "\n".join(["It also has:", "", *listed])


def _serves_training(kind: type) -> bool:
    """A data set's other methods are called only by the training loop."""
    return kind is pat.Dataset


def _call(name: str, function: Any, width: int = 110) -> str:
    """The signature with its defaults and, for a function, the type of its result."""
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    words = re.split(r"(?<=,) (?=[\w*/]+(?:[=,)]))", name + str(inspect.Signature(bare)))
    lines = [words[0]]
    for word in words[1:]:
        lines[-1:] = [f"{lines[-1]} {word}"] if len(lines[-1]) + len(word) < width else [lines[-1], f"    {word}"]
    result = signature.return_annotation
    kind = re.sub(r"(\w+\.)+", "", result if isinstance(result, str) else inspect.formatannotation(result))
    if "ndarray" in kind.lower():  # whose full spelling varies with NumPy's version
        kind = "list[ndarray]" if kind.startswith("list") else "ndarray"
    return "\n".join(lines) + ("" if inspect.isclass(function) or "Any" in kind or kind == "None" else f" -> {kind}")


def _prose(thing: Any) -> str:
    """A docstring as Markdown, with its indented `name: text` entries as a list."""
    text = re.sub(r"\n {8}", " ", inspect.getdoc(thing) or "")
    text = re.sub(r"^(Args|Attributes):\n", "", text, flags=re.MULTILINE)
    return re.sub(r"^ {4}([*\w, ]+):", r"- `\1`:", text, flags=re.MULTILINE)


def _line(text: str) -> str:
    return " ".join(text.split())


def _settings(models: type[Settings] | dict[str, type[Settings]]) -> Iterator[str]:
    """A registry's entries, then each setting once, with the entries that have it."""
    named = models if isinstance(models, dict) else {"": models}
    if len(named) > 1:
        yield _table("Name | What it is", [f"`{name}` | {_cell(model.__doc__ or '')}" for name, model in named.items()])
    rows: dict[tuple[str, str], dict[str, list[str]]] = {}
    for name, model in named.items():
        for field in fields_of(model):
            meaning = field.help + f" Unit: {field.unit}." * bool(field.unit)
            if field.choices and not field.flag:
                meaning += f" One of {', '.join(f'`{choice}`' for choice in field.choices if choice)}."
            default = "required" if field.required else f"`{_default(field.default)}`"
            rows.setdefault((field.name, meaning.strip()), {}).setdefault(default, []).append(name)
    lines = []
    for (setting, meaning), defaults in rows.items():
        cells = {text: f"{text} ({', '.join(names)})" for text, names in defaults.items()}
        if sum(map(len, defaults.values())) == len(named):  # the commonest default needs no names
            usual = max(defaults, key=lambda text: len(defaults[text]))
            del cells[usual]
            cells = {usual: usual} | cells
        lines.append(f"`{setting}` | {'; '.join(cells.values())} | {_cell(meaning)}")
    yield _table("Setting | Default | Meaning", lines)


def _table(header: str, rows: list[str]) -> str:
    rule = "|---" * (header.count("|") + 1) + "|"
    return "\n".join([f"| {header} |", rule, *(f"| {row} |" for row in rows)])


def _cell(text: str) -> str:
    return _line(text).replace("|", "\\|")


def _default(value: Any) -> str:
    return f"{value:g}".replace("e+0", "e") if isinstance(value, float) else repr(value)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8", newline="\n")
