"""The networks, by name. Their settings are declared without torch, so that forms and help are quick."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field

from napari_pat.core.errors import PatError
from napari_pat.core.settings import Settings

if TYPE_CHECKING:
    from napari_pat.nets.base import Network

MAX_CLASSES = 64
_FROM_DATA: dict[str, Any] = {"from_data": True}  # so it is no flag of the command line


class Architecture(Settings):
    """All that is needed to build a network again."""

    any_geometry: ClassVar[bool] = False
    """Its layers fit any array and grid, so it can train on random arrays and on left-out detectors."""
    recognises: ClassVar[bool] = False
    """It labels tissue, and so trains on labelled data."""

    size: Literal["small", "paper"] = Field("small", description="small trains in minutes on a CPU.")
    detectors: int | None = Field(
        None, ge=1, le=4096, description="Training takes this from the data.", json_schema_extra=_FROM_DATA
    )

    @abstractmethod
    def build(self) -> Network:
        """The network, with fresh weights."""


class UnrolledSettings(Architecture):
    """Gradient steps through the wave operator, each refined by a small U-Net, trained end to end."""

    any_geometry = True

    stages: int = Field(8, ge=1, le=32, description="How many learned steps.")
    width: int | None = Field(None, ge=8, le=256, description="Channels at the finest level. By default, by the size.")
    levels: int = Field(2, ge=2, le=3, description="Resolution levels of each stage's U-Net.")
    noise_estimate: Literal["global", "local"] = Field(
        "global", description="Tell the stages one noise level for the image, or a map of it."
    )
    halve_dense: bool = Field(False, description="Take half the steps for a dense array, which converges sooner.")
    align_strides: bool = Field(False, description="Fix the pooling cells in space, so that a zoom changes less.")
    restore_residual: bool = Field(False, description="Finally add the part of the residual on which detectors agree.")

    def build(self) -> Network:
        from napari_pat.nets.unrolled import Unrolled

        return Unrolled(self)


class Published(Architecture):
    """A network of Hsu, Guan and Chitnis (2021). It trains for one array and grid, on true images."""

    filtered: bool | None = Field(
        None, description="Filter the traces before spreading them over the image. By default, at the small size."
    )
    optimiser: Literal["muon", "adam"] | None = Field(
        None,
        description="muon learns most in minutes; adam is the paper's, at 1e-4, and the default at its size.",
    )


_INPUTS = "tr is time reversal, bp back-projection, pi pixel interpolation, raw the signals."


class OnePassSettings(Published):
    """A network that turns its inputs into the image in one pass."""

    dense: ClassVar[bool] = False

    inputs: str

    def build(self) -> Network:
        from napari_pat.nets.unet import UNet

        return UNet(self)


class UNetSettings(OnePassSettings):
    """The classic U-Net."""

    inputs: Literal["pi", "bp", "tr", "raw"] = Field("pi", description=_INPUTS)


class FDUNetSettings(OnePassSettings):
    """A U-Net of dense blocks that learns what to add to a direct reconstruction."""

    dense = True

    inputs: Literal["pi", "bp", "tr", "raw"] = Field("bp", description=_INPUTS)


class PixelDLSettings(OnePassSettings):
    """A U-Net of dense blocks that sees each detector's trace spread over the image."""

    dense = True

    inputs: Literal["pi"] = "pi"


class YNetSettings(OnePassSettings):
    """A U-Net with two contracting paths, one for each of its inputs."""

    inputs: Literal["tr+raw", "bp+raw", "pi+raw", "pi+tr", "pi+bp"] = Field("pi+bp", description=_INPUTS)
    auxiliary_weight: float = Field(0.5, ge=0, le=100, description="Of the loss on the lowest level's coarse image.")

    def build(self) -> Network:
        from napari_pat.nets.ynet import YNet

        return YNet(self)


class FDYNetSettings(YNetSettings):
    """A Y-Net of dense blocks."""

    dense = True


class PixelGANSettings(PixelDLSettings):
    """Pixel-DL, trained against a discriminator that judges patches of its image."""

    conditional: ClassVar[bool] = False

    l1_weight: float = Field(100, gt=0, le=1e6, title="L1 weight", description="Against the discriminator's verdict.")

    def build(self) -> Network:
        from napari_pat.nets.gan import PixelGAN

        return PixelGAN(self)


class PixelCGANSettings(PixelGANSettings):
    """PixelGAN, with a discriminator that also sees the input."""

    conditional = True


class DGDSettings(Published):
    """Deep gradient descent: small networks that each improve the image from the gradient of its misfit."""

    stages: int = Field(5, ge=1, le=32, description="How many learned steps.")
    greedy: bool = Field(True, description="Train one stage after another, as published. Off trains them end to end.")

    def build(self) -> Network:
        from napari_pat.nets.dgd import DGD

        return DGD(self)


class IRRSettings(Architecture):
    """IRR-Net: an image, its class and a label for each pixel, learned together from labelled data."""

    recognises = True

    units: int = Field(1, ge=1, le=5, title="DGD units", description="How many learned gradient steps.")
    unet: bool = Field(True, title="U-Net", description="Refine the image with a U-Net before recognising it.")
    downsampling: int | None = Field(
        None,
        ge=1,
        le=256,
        description="Merge this many pixels a side before the layers. By default, about 90 remain at the small size.",
    )
    recognition: bool = Field(True, description="Off trains only the image, as for a two-step method.")
    classes: int = Field(
        5, ge=2, le=MAX_CLASSES, description="Training takes this from the data.", json_schema_extra=_FROM_DATA
    )
    one_class: bool = Field(
        False,
        description="An image holds one class beside the background. From the data too.",
        json_schema_extra=_FROM_DATA,
    )

    def build(self) -> Network:
        from napari_pat.nets.irr import IRRNet

        return IRRNet(self)


NETWORKS: dict[str, type[Architecture]] = {
    "unrolled": UnrolledSettings,
    "dgd": DGDSettings,
    "unet": UNetSettings,
    "fd-unet": FDUNetSettings,
    "pixel-dl": PixelDLSettings,
    "y-net": YNetSettings,
    "fd-ynet": FDYNetSettings,
    "pixel-gan": PixelGANSettings,
    "pixel-cgan": PixelCGANSettings,
    "irr-net": IRRSettings,
}


def architecture(name: str, settings: Mapping[str, Any]) -> Architecture:
    """The checked settings of the network `name`."""
    if name not in NETWORKS:
        raise PatError(f"There is no network {name!r}. Choose from: {', '.join(NETWORKS)}.")
    return NETWORKS[name].checked(settings, f"the network {name!r}")


def build_network(name: str, **settings: Any) -> Network:
    """An untrained network, as a `torch.nn.Module` that is called with signals and their set-up."""
    return architecture(name, settings).build()
