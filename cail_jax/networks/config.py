"""The fields that size the networks, and the encoder that they choose."""

import dataclasses

import flax.linen as nn
import jax

from cail_jax.config.fields import choice, positive
from cail_jax.errors import UserError
from cail_jax.networks.convolutional import ConvEncoder
from cail_jax.networks.encoder import Encoder, JoinedEncoder, StateEncoder
from cail_jax.networks.layers import FORMS
from cail_jax.networks.own import OwnEncoder
from cail_jax.networks.patches import PatchEncoder
from cail_jax.types import PyTree


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderConfig:
    """The fields that choose the encoder and its sizes."""

    encoder: str = choice("conv", "patch")
    """`conv`, or `patch`: a layer over 4x4 pixels, one over 2x2 of those, and a dense one. `patch` is far
    cheaper, but under `quick` `cail` does not learn cartpole with it.
    """
    encoder_input: str = choice("plain", "differences")
    """`plain` is x/255 - 0.5. `differences` is 4/255 times the newest image minus each earlier one, and minus
    its own mean. `patch` takes x/64 - 1 for both, and for `differences` subtracts each earlier image from the
    newest.
    """
    encoder_channels: tuple[int, ...] = positive(ConvEncoder.channels)
    """The channels of each of `conv`'s unpadded convolutions."""
    encoder_kernels: tuple[int, ...] = positive(ConvEncoder.kernels)
    """The side of each convolution's kernel."""
    encoder_strides: tuple[int, ...] = positive(ConvEncoder.strides)
    """The stride of each convolution."""
    encoder_widths: tuple[int, ...] = positive(PatchEncoder.widths)
    """The widths of `patch`'s three layers."""
    compute_dtype: str = choice("float32", "bfloat16")
    """`bfloat16` rounds the convolutions and hidden layers, for an accelerator. Weights, optimisers, outputs,
    losses, physics and camera stay `float32`.
    """
    convolution: str = choice("auto", *FORMS)
    """How a CPU computes `conv`: `plain`, `chunked` or `unfolded`, which differ only in speed and rounding.
    `auto` unfolds a small encoder and chunks a large one. `cail-jax bench --only convolutions` times them.
    """
    image_size: int

    def __post_init__(self) -> None:
        if not len(self.encoder_channels) == len(self.encoder_kernels) == len(self.encoder_strides):
            raise UserError(
                "encoder_channels, encoder_kernels and encoder_strides must each have one entry a layer"
            )
        if len(self.encoder_widths) != 3:
            raise UserError("encoder_widths must have an entry for each of the patch encoder's three layers")

    def check_size(self) -> None:
        """Refuses images that leave nothing after the convolutions."""
        size = self.image_size
        for kernel, stride in zip(self.encoder_kernels, self.encoder_strides, strict=True):
            size = (size - kernel) // stride + 1
        if size < 1 and self.encoder == "conv":
            raise UserError(
                f"image_size {self.image_size} is too small for the encoder; raise it or use fewer layers"
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeadConfig:
    """The widths of the networks over the encoder."""

    trunk_dim: int = positive(50)
    """The width of a trunk (Dense, LayerNorm, tanh). The actor, critics and discriminator have one each."""
    hidden_dim: int = positive(1024)
    """The width of the hidden layers of the actor and of each critic."""


def make_encoder(
    config: EncoderConfig, observation: PyTree, ignored: tuple[int, ...] = (), own: nn.Module | None = None
) -> Encoder:
    """Returns the encoder for an `EnvSpec.observation`. `ignored` is for a lone state vector.

    A user's `own` module encodes each camera's images, or the vectors if there are no images.
    """
    differences, dtype = config.encoder_input == "differences", config.compute_dtype
    if isinstance(observation, dict):
        entries = jax.tree.leaves(observation)
        axes = max(entry.ndim for entry in entries)
        parts = tuple(make_encoder(config, x, own=own if x.ndim == axes else None) for x in entries)
        rows = (jax.ShapeDtypeStruct((1, *entry.shape), entry.dtype) for entry in entries)
        shapes = (jax.eval_shape(part.inputs, row).shape[1:] for part, row in zip(parts, rows, strict=True))
        return JoinedEncoder(parts, tuple(shapes))
    if own is not None:
        return OwnEncoder(own, StateEncoder(ignored=ignored) if observation.ndim < 4 else None)
    if observation.ndim < 4:
        return StateEncoder(dtype, ignored)
    if config.encoder == "patch":
        return PatchEncoder(config.encoder_widths, differences, dtype)
    layers = config.encoder_channels, config.encoder_kernels, config.encoder_strides
    return ConvEncoder(*layers, differences, dtype, config.convolution)
