"""Networks that continue a fire. Each learns its one landscape as a map of free parameters.

`loss` takes (n, t, h, w) sequences of 0 and 1, and `advance` gives the frame after them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..errors import ModelError
from .encoders import conv

__all__ = ["ConvLSTM", "Diffusion", "NextFrameCNN"]

_GROUND = 4


class _OnLandscape(nn.Module):
    def __init__(self, size: Sequence[int]) -> None:
        super().__init__()
        self.ground = nn.Parameter(torch.zeros(_GROUND, *size))

    def packed(self, *frames: torch.Tensor) -> torch.Tensor:
        """Join frames with the landscape, and fold them to half the size for speed."""
        # The gain lets the map learn as fast as the weights do.
        ground = 10 * self.ground.expand(len(frames[0]), -1, -1, -1)
        return F.pixel_unshuffle(torch.cat([*frames, ground], 1), 2).contiguous(
            memory_format=torch.channels_last
        )


def _padded(frames: torch.Tensor) -> torch.Tensor:
    """Put a frame with no fire before the first."""
    return F.pad(frames, (0, 0, 0, 0, 1, 0))


def _moment(sequences: torch.Tensor) -> Sequence[torch.Tensor]:
    """Pick one frame of each sequence at random, with the ones before and after it."""
    rows = torch.arange(len(sequences))
    times = torch.randint(sequences.shape[1] - 1, (len(sequences),))
    padded = _padded(sequences)
    return [padded[rows, times + step, None] for step in range(3)]


def _unburnt_loss(logits: torch.Tensor, now: torch.Tensor, following: torch.Tensor) -> torch.Tensor:
    return F.binary_cross_entropy_with_logits(logits.float(), following, 1 - now)


class Diffusion(_OnLandscape):
    """A DDPM whose U-Net sees the fire so far, with classifier-free guidance.

    It sees two frames, as ground that burnt in the last step tells a live front from a dead one.
    """

    def __init__(
        self,
        size: Sequence[int],
        widths: Sequence[int] = (32, 48, 64),
        timesteps: int = 500,
        drop: float = 0.1,
        guidance: float = 1.0,
        **_: Any,
    ) -> None:
        try:
            import diffusers
        except ImportError:
            raise ModelError(
                'The diffusion engine needs diffusers; install it with pip install ".[diffusion]".'
            ) from None
        super().__init__(size)
        self.timesteps = timesteps
        self.drop = drop
        self.guidance = guidance
        library: Any = diffusers
        self.unet = library.UNet2DModel(
            in_channels=4 * (3 + _GROUND),
            out_channels=4,
            block_out_channels=tuple(widths),
            down_block_types=("DownBlock2D",) * len(widths),
            up_block_types=("UpBlock2D",) * len(widths),
            layers_per_block=1,
            norm_num_groups=8,
            add_attention=False,
        )
        # The schedule ends in pure noise, and skips the levels at which a binary image is plain.
        signal = torch.sigmoid(torch.linspace(2.0, -8.0, timesteps, dtype=torch.float64))
        betas = 1 - signal / torch.cat([torch.ones(1), signal[:-1]])
        settings = {
            "num_train_timesteps": timesteps,
            "trained_betas": betas.tolist(),
            "prediction_type": "sample",
            "timestep_spacing": "trailing",
        }
        self.ddpm = library.DDPMScheduler(**settings)
        self.ddim = library.DDIMScheduler(**settings)

    def _logits(self, noisy: torch.Tensor, times: torch.Tensor, past: torch.Tensor) -> torch.Tensor:
        """Return the log odds that each cell of the clean frame is burnt.

        What a cell's own noisy value says is known exactly, so the U-Net learns only the rest.
        """
        signal = self.ddpm.alphas_cumprod.to(noisy.device)[times].view(-1, 1, 1, 1)
        learnt = F.pixel_shuffle(self.unet(self.packed(noisy, past), times).sample, 2)
        return torch.as_tensor(4 * learnt - 3 + 2 * signal.sqrt() / (1 - signal) * noisy)

    def loss(self, sequences: torch.Tensor) -> torch.Tensor:
        before, now, following = _moment(sequences)
        past = 2 * torch.cat([before, now], 1) - 1
        times = torch.randint(self.timesteps, (len(now),), device=now.device)
        noisy = self.ddpm.add_noise(2 * following - 1, torch.randn_like(following), times)
        kept = (torch.rand(len(now), 1, 1, 1, device=now.device) >= self.drop).float()
        return _unburnt_loss(self._logits(noisy, times, past * kept), now * kept, following)

    def advance(self, frames: torch.Tensor, generator: torch.Generator, steps: int) -> torch.Tensor:
        """Sample by DDPM if `steps` are all the timesteps, and else by DDIM."""
        now = frames[:, -1:]
        scheduler = self.ddpm if steps >= self.timesteps else self.ddim
        scheduler.set_timesteps(min(steps, self.timesteps))
        past = 2 * _padded(frames)[:, -2:] - 1
        # Neighbours start from opposite noise. Each is a true sample, and their mean is steadier.
        noise = torch.randn(now.shape, generator=generator)
        noise[1::2] = -noise[:-1:2]
        sample = noise.to(now.device)
        for time in scheduler.timesteps:
            times = time.to(now.device).expand(len(now))
            logits = self._logits(sample, times, past)
            if self.guidance != 1:
                logits = torch.lerp(
                    self._logits(sample, times, torch.zeros_like(past)), logits, self.guidance
                )
            clean = torch.maximum(2 * logits.sigmoid() - 1, 2 * now - 1)
            sample = scheduler.step(clean, time, sample, generator=generator).prev_sample
        return (sample > 0).float()


class NextFrameCNN(_OnLandscape):
    """A deterministic baseline: each cell's chance of having burnt by the next frame."""

    def __init__(self, size: Sequence[int], width: int = 32, **_: Any) -> None:
        super().__init__(size)
        self.fine = nn.Sequential(conv(4 * (1 + _GROUND), width), conv(width, width))
        self.coarse = nn.Sequential(
            nn.AvgPool2d(2), *(conv(width, width) for _ in range(3)), nn.Upsample(scale_factor=2)
        )
        self.head = nn.Sequential(
            conv(width, width), nn.Conv2d(width, 4, 3, padding=1), nn.PixelShuffle(2)
        )

    def forward(self, now: torch.Tensor) -> torch.Tensor:
        features = self.fine(self.packed(now))
        return torch.as_tensor(self.head(features + self.coarse(features)) - 3)

    def loss(self, sequences: torch.Tensor) -> torch.Tensor:
        _, now, following = _moment(sequences)
        return _unburnt_loss(self(now), now, following)

    def advance(self, frames: torch.Tensor, *_: Any) -> torch.Tensor:
        return torch.sigmoid(self(frames[:, -1:]))


class ConvLSTM(_OnLandscape):
    """A deterministic baseline that remembers the earlier frames."""

    def __init__(self, size: Sequence[int], width: int = 16, **_: Any) -> None:
        super().__init__(size)
        self.read = nn.Sequential(nn.Conv2d(4 * (1 + _GROUND), width, 3, padding=1), nn.ReLU())
        self.gates = nn.Conv2d(2 * width, 4 * width, 3, padding=1)
        self.head = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=2, dilation=2),
            nn.ReLU(),
            nn.Conv2d(width, 4, 3, padding=1),
            nn.PixelShuffle(2),
        )

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        inputs = [self.read(self.packed(frame)) for frame in frames.split(1, 1)]
        hidden = torch.zeros_like(inputs[0])
        memory = torch.zeros_like(inputs[0])
        logits = []
        for features in inputs:
            keep, write, show, news = self.gates(torch.cat([features, hidden], 1)).chunk(4, 1)
            memory = keep.sigmoid() * memory + write.sigmoid() * news.tanh()
            hidden = show.sigmoid() * memory.tanh()
            logits.append(self.head(hidden) - 3)
        return torch.cat(logits, 1)

    def loss(self, sequences: torch.Tensor) -> torch.Tensor:
        return _unburnt_loss(self(sequences[:, :-1]), sequences[:, :-1], sequences[:, 1:])

    def advance(self, frames: torch.Tensor, *_: Any) -> torch.Tensor:
        return torch.sigmoid(self(frames)[:, -1:])
