"""DiSK as it is usually written: ``nn.MultiheadAttention``, one cine, every query at once.

It is the baseline of the benchmarks, and the tests' reference for the folded attention. With ``fused`` it does not ask
for the attention weights, so that PyTorch uses its fused kernel.
"""

import torch
from torch import nn
from torch.nn import functional as F


def encode(numbers, width):
    features = []
    for number in numbers.unbind(-1):
        angles = [number * torch.pi * 2**octave for octave in range(4)]
        features += [number, *map(torch.sin, angles), *map(torch.cos, angles)]
    return F.pad(torch.stack(features, dim=-1), (0, width - len(features)))


class PlainBlock(nn.Module):
    def __init__(self, width, fused):
        super().__init__()
        self.fused = fused
        self.attention = nn.MultiheadAttention(width, num_heads=1, batch_first=True)
        self.attention_norm = nn.LayerNorm(width)
        self.feed_forward = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        self.feed_forward_norm = nn.LayerNorm(width)

    def forward(self, x, context):
        y = self.attention_norm(x + self.attention(x, context, context, need_weights=not self.fused)[0])
        return x + self.feed_forward_norm(y + self.feed_forward(y))


class PlainDiSK(nn.Module):
    def __init__(self, num_classes=4, width=128, depth=4, latents=128, fused=False):
        super().__init__()
        self.initial_latents = nn.Parameter(torch.randn(latents, width))
        self.cross_blocks, self.self_blocks, self.decoder_blocks = (
            nn.ModuleList(PlainBlock(width, fused) for _ in range(depth)) for _ in range(3)
        )
        self.head = nn.Linear(width, num_classes)

    def forward(self, kspace, mask):
        """Logits ``(classes, T, H, W)`` from normalised ``(T, H, W)`` k-space and its ``(T, H)`` mask."""
        width = self.initial_latents.shape[1]
        grid = torch.cartesian_prod(*(torch.arange(size).to(kspace.real) / size for size in kspace.shape))
        acquired = mask[..., None].expand_as(kspace).flatten()
        tokens = encode(grid[acquired], width) + encode(torch.view_as_real(kspace.flatten()[acquired]), width)
        latents, queries = self.initial_latents[None], encode(grid, width)[None]
        for cross, among, decode in zip(self.cross_blocks, self.self_blocks, self.decoder_blocks, strict=True):
            latents = cross(latents, tokens[None])
            latents = among(latents, latents)
            queries = decode(queries, latents)
        return self.head(queries)[0].T.unflatten(1, kspace.shape)


def in_plain_layout(tensors):
    """Rename and stack ``DiSK``'s weights, or their gradients, as ``PlainDiSK`` holds them."""
    plain = {}
    for name, tensor in tensors.items():
        if "attention.query." in name:
            stacked = [tensors[name.replace("query", part)] for part in ("query", "key", "value")]
            plain[name.replace("query.", "in_proj_")] = torch.cat(stacked)
        elif "attention.key." not in name and "attention.value." not in name:
            plain[name.replace("attention.out.", "attention.out_proj.").replace("head.1.", "head.")] = tensor
    return plain
