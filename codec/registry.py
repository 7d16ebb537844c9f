"""Which code reads and writes each model and version of the format.

It is imported on demand, because decoding `local-kan` must not load torch.
"""

from importlib import import_module
from typing import cast, get_args

from neaf.codec.bitstream.container import VERSIONS, Header
from neaf.codec.model import Decoder, Encoder, LayerInfo
from neaf.spec.options import LocalKan, ModelName, PaperModel

_PACKAGES = {
    model: f"neaf.codec.{package}"
    for models, package in ((LocalKan, "local_kan"), (PaperModel, "paper"))
    for model in get_args(models)
}
# A later version adds switches to an earlier one, so each package has one decoder for all.
_DECODERS = {
    (model, version): f"{package}.format.decoder"
    for model, package in _PACKAGES.items()
    for version in VERSIONS
}


def load_encoder(model: ModelName) -> Encoder:
    """It writes the latest version."""
    return cast(Encoder, import_module(f"{_PACKAGES[model]}.encoder"))


def load_decoder(header: Header, weights: bytes, device: str = "cpu") -> Decoder:
    """`local-kan` decodes on the CPU whatever the device."""
    module = import_module(_DECODERS[header.model, header.version])
    if header.model in get_args(PaperModel):
        return cast(Decoder, module.open_weights(header, weights, device))
    return cast(Decoder, module.open_weights(header, weights))


def describe_layers(header: Header, weights: bytes) -> list[LayerInfo]:
    """The header alone gives those of `local-kan`, which spares loading its kernels."""
    if header.model not in get_args(LocalKan):
        return load_decoder(header, weights).layers
    from neaf.codec.local_kan.format import networks

    return networks.describe_layers(header.source, header.version)
