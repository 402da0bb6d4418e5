"""Fields for paths, and pickers that keep up with the viewer."""

from collections.abc import Callable
from typing import Any, Literal

from magicgui.widgets import ComboBox, FileEdit

from napari_pat.plugin.layers import is_diagnostic


class ObjectComboBox(ComboBox):
    """It keeps its value when that entry is renamed. magicgui matches entries by text, and would jump to the first."""

    def reset_choices(self, *_: Any) -> None:
        previous = self.value
        with self.changed.blocked():
            super().reset_choices()
            if any(choice is previous for choice in self.choices):
                self.value = previous
        if self.value is not previous:
            self.changed.emit(self.value)


def path_field(mode: Literal["r", "w", "d"], placeholder: str = "", filters: str | None = None) -> FileEdit:
    """A file to read, a file to write or a folder, typed or browsed for."""
    field = FileEdit(mode=mode, filter=filters)  # type: ignore[arg-type]
    field.choose_btn.text = "…"
    field.margins = (0, 0, 0, 0)
    field.line_edit.native.setPlaceholderText(placeholder)
    return field


def is_blank(field: FileEdit) -> bool:
    """A blank field's value is the working folder, so that cannot tell."""
    return not field.line_edit.value.strip()


def choose_first(picker: ComboBox, wanted: Callable[[Any], object]) -> bool:
    """Turn a picker of layers to the topmost one that is wanted, and say whether there is any."""
    choices: Any = picker.choices
    if found := [layer for layer in choices if layer is not None and wanted(layer)]:
        picker.value = found[0]
    return bool(found)


def _is_visible_result(layer: Any) -> bool:
    return layer.visible and not is_diagnostic(layer.metadata.get("pat"))


def follow_newest(viewer: Any, picker: ComboBox, wanted: Callable[[Any], object] = _is_visible_result) -> None:
    """Turn a picker to the topmost wanted layer, and then to each that is added: the user will work on that."""

    def added(event: Any) -> None:
        picker.reset_choices()
        choose_first(picker, lambda layer: layer is event.value and wanted(layer))

    choose_first(picker, wanted)
    inserted = viewer.layers.events.inserted
    inserted.connect(added)
    picker.native.destroyed.connect(lambda: inserted.disconnect(added))
