"""Attention blocks that prepare their context once, then serve any number of queries."""

from collections.abc import Callable

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from kaleido.networks.blocks import suits_onednn

Layer = Callable[[Tensor], Tensor]
"""Maps queries ``(B, n, width)`` to ``(B, n, width)``, each independently of the others."""

MAX_UNFUSED_KEYS = 2**17
FEWEST_ONEDNN_ROWS = 1024


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``F.linear`` of ``(B, n, inputs)``. With a first axis ``B``, each sample has its own weight and bias."""
    if not torch.is_grad_enabled() and suits_onednn(x) and len(x) == 1 and x.shape[1] >= FEWEST_ONEDNN_ROWS:
        # On AMD's processors oneDNN multiplies a fifth faster than MKL, and PyTorch offers it for convolutions only.
        kernel, shift = weight.reshape(*weight.shape[-2:], 1, 1), None if bias is None else bias.flatten()
        output = torch.mkldnn_convolution(x[:, None].permute(0, 3, 1, 2), kernel, shift, (0, 0), (1, 1), (1, 1), 1)
        return output[:, :, 0].mT
    if weight.ndim == 2:
        return F.linear(x, weight, bias)
    return x @ weight.mT if bias is None else torch.baddbmm(bias[:, None], x, weight.mT)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class Attention(nn.Module):
    """``nn.MultiheadAttention``, with the projections moved to the side that has fewer rows.

    With one head, a score is ``x Wq' Wk c`` and an output is a weighted mean of ``Wo Wv c``, so each pair of
    projections can be applied to either the queries ``x`` or the context ``c``, with the same result.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.width, self.heads = width, heads
        self.query, self.key, self.value, self.out = (Linear(width, width) for _ in range(4))
        for projection in (self.query, self.key, self.value):
            nn.init.xavier_uniform_(projection.weight, gain=0.5**0.5)  # as nn.MultiheadAttention's stacked matrix
        for projection in (self.query, self.key, self.value, self.out):
            nn.init.zeros_(projection.bias)

    def forward(self, context: Tensor, present: Tensor | None = None) -> Layer:
        """Prepare to attend to ``context``.

        Args:
            context: ``(B, N, width)``. With one head it may be narrower, and counts as padded with zeros.
            present: ``(B, N)`` bool, false for the rows that only pad the batch.
        """
        mask = None if present is None else present[:, None, None]
        if self.heads == 1 and context.shape[-1] < self.width:
            return self._projecting_queries(context, mask)
        if self.heads == 1 and mask is None:
            return self._projecting_context(context)
        return self._projecting_both(context, mask)

    def _projecting_both(self, context: Tensor, mask: Tensor | None) -> Layer:
        def split(x: Tensor) -> Tensor:
            return rearrange(x, "b n (h c) -> b h n c", h=self.heads)

        keys, values = split(self.key(context)), split(self.value(context))

        def attend(x: Tensor) -> Tensor:
            mixed = _weighted_means(split(self.query(x)), keys, values, mask, scale=keys.shape[-1] ** -0.5)
            output: Tensor = self.out(rearrange(mixed, "b h n c -> b n (h c)"))
            return output

        return attend

    def _projecting_queries(self, context: Tensor, mask: Tensor | None) -> Layer:
        used = context.shape[-1]
        context = context[:, None]

        def attend(x: Tensor) -> Tensor:
            # The key bias shifts all of a query's scores alike. It stays in the graph, as DDP expects of a parameter.
            queries = (self.query(x) @ self.key.weight[:, :used])[:, None] + 0 * self.key.bias[:used]
            mixed = _weighted_means(queries, context, context, mask, scale=self.width**-0.5)
            output: Tensor = self.out(F.linear(mixed[:, 0], self.value.weight[:, :used], self.value.bias))
            return output

        return attend

    def _projecting_context(self, context: Tensor) -> Layer:
        keys = self.key(context) * self.width**-0.5
        weights, offsets = (keys @ self.query.weight).mT.contiguous().mT, keys @ self.query.bias
        values = self.out(self.value(context)).mT
        return lambda x: linear(linear(x, weights, offsets).softmax(dim=-1), values)


def _weighted_means(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """Scaled dot-product attention. On a CPU, plain products beat the fused kernel, as long as the scores fit."""
    if not queries.is_cpu or keys.shape[-2] > MAX_UNFUSED_KEYS:
        return F.scaled_dot_product_attention(queries, keys, values, mask, scale=scale)
    scores = (queries * scale) @ keys.mT
    if mask is not None:
        scores = scores + torch.where(mask, 0.0, -1e4).to(scores.dtype)  # finite even in float16
    return scores.softmax(dim=-1) @ values


class LayerNorm(nn.LayerNorm):
    """``nn.LayerNorm`` that stays in its input's precision, which CUDA's autocast would raise to float32."""

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight.to(x.dtype), self.bias.to(x.dtype)
        with torch.autocast(x.device.type, enabled=False):
            if x.is_cpu and x.itemsize == 2 and weight.requires_grad:
                # The CPU kernel sums these two gradients in half precision: a third is lost over 4,096 rows.
                return torch.addcmul(bias, F.layer_norm(x, self.normalized_shape, eps=self.eps), weight)
            return F.layer_norm(x, self.normalized_shape, weight, bias, self.eps)


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention = Attention(width, heads)
        self.attention_norm = LayerNorm(width)
        self.feed_forward = nn.Sequential(Linear(width, width), nn.ReLU(), Linear(width, width))
        self.feed_forward_norm = LayerNorm(width)


class PostNormBlock(_Block):
    """The published block: ``y = norm(x + attention(x, context))``, then ``x + norm(y + feed_forward(y))``."""

    def forward(self, context: Tensor, present: Tensor | None = None) -> Layer:
        attend = self.attention(context, present)

        def layer(x: Tensor) -> Tensor:
            y = self.attention_norm(x + attend(x))
            output: Tensor = x + self.feed_forward_norm(y + self.feed_forward(y))
            return output

        return layer


class PreNormBlock(_Block):
    """``y = x + attention(norm(x), norm(context))``, then ``y + feed_forward(norm(y))``."""

    def forward(self, context: Tensor, present: Tensor | None = None) -> Layer:
        attend = self.attention(F.layer_norm(context, context.shape[-1:]), present)

        def layer(x: Tensor) -> Tensor:
            y = x + attend(self.attention_norm(x))
            output: Tensor = y + self.feed_forward(self.feed_forward_norm(y))
            return output

        return layer
