"""The graph layers of AASIST and RawGAT-ST. Nodes are (batch, nodes, features)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def extract_spectral_nodes(feature_map: Tensor) -> Tensor:
    """Reduce `feature_map` (batch, channels, bands, frames) to a node per band."""
    return feature_map.abs().max(3).values.mT


def extract_temporal_nodes(feature_map: Tensor) -> Tensor:
    """Reduce `feature_map` (batch, channels, bands, frames) to a node per frame."""
    return feature_map.abs().max(2).values.mT


def _make_attention_vector(size: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_normal_(torch.empty(size, 1)))


class Attention(nn.Module):
    """The base of the attention layers, from `in_features` to `out_features`, with a softmax `temperature`."""

    def __init__(self, in_features: int, out_features: int, temperature: float) -> None:
        super().__init__()
        self.att_proj = nn.Linear(in_features, out_features)
        self.proj_with_att = nn.Linear(in_features, out_features)
        self.proj_without_att = nn.Linear(in_features, out_features)
        self.bn = nn.BatchNorm1d(out_features)
        self.temperature = temperature

    def embed_pairs(self, x: Tensor) -> Tensor:
        """Return an embedding (batch, nodes, nodes, out_features) of each pair of the nodes `x`."""
        return torch.tanh(self.att_proj(x[:, :, None] * x[:, None]))

    def update_nodes(self, x: Tensor, affinity: Tensor) -> Tensor:
        """Return the nodes `x` after attention with the logits `affinity` (batch, nodes, nodes)."""
        attended = torch.softmax(affinity / self.temperature, -1) @ x
        mixed = self.proj_with_att(attended) + self.proj_without_att(x)
        return F.selu(self.bn(mixed.flatten(0, 1))).view_as(mixed)


class GraphAttention(Attention):
    """`Attention` over nodes of one type."""

    def __init__(self, in_features: int, out_features: int, temperature: float = 1) -> None:
        super().__init__(in_features, out_features, temperature)
        self.att_weight = _make_attention_vector(out_features)

    def forward(self, x: Tensor) -> Tensor:
        """Return the updated nodes `x`."""
        return self.update_nodes(x, (self.embed_pairs(x) @ self.att_weight)[..., 0])


class HeterogeneousAttention(Attention):
    """`Attention` over temporal and spectral nodes together, with a master node that attends to all of them."""

    def __init__(self, in_features: int, out_features: int, temperature: float) -> None:
        super().__init__(in_features, out_features, temperature)
        self.proj_type1 = nn.Linear(in_features, in_features)
        self.proj_type2 = nn.Linear(in_features, in_features)
        self.att_weight11 = _make_attention_vector(out_features)
        self.att_weight12 = _make_attention_vector(out_features)
        self.att_weight22 = _make_attention_vector(out_features)
        self.att_weightM = _make_attention_vector(out_features)
        self.att_projM = nn.Linear(in_features, out_features)
        self.proj_with_attM = nn.Linear(in_features, out_features)
        self.proj_without_attM = nn.Linear(in_features, out_features)

    def forward(self, temporal: Tensor, spectral: Tensor, master: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the updated `temporal` and `spectral` nodes, and the updated `master` (batch, 1, out_features)."""
        x = torch.cat([self.proj_type1(temporal), self.proj_type2(spectral)], 1)
        boundary = temporal.shape[1]
        is_spectral = (torch.arange(x.shape[1], device=x.device) >= boundary).long()
        vectors = torch.cat([self.att_weight11, self.att_weight12, self.att_weight22], 1).T
        nodes = self.update_nodes(x, (self.embed_pairs(x) * vectors[is_spectral[:, None] + is_spectral]).sum(-1))

        affinity = torch.tanh(self.att_projM(x * master)) @ self.att_weightM
        attended = torch.softmax(affinity.mT / self.temperature, -1) @ x
        return nodes[:, :boundary], nodes[:, boundary:], self.proj_with_attM(attended) + self.proj_without_attM(master)


class GraphPool(nn.Module):
    """Top-k pooling of nodes with `features` features, which keeps the fraction `ratio` of them."""

    def __init__(self, features: int, ratio: float) -> None:
        super().__init__()
        self.proj = nn.Linear(features, 1)
        self.ratio = ratio

    def forward(self, x: Tensor) -> Tensor:
        """Return the highest-scoring nodes of `x` in descending order, each scaled by its score."""
        scores, indices = torch.sigmoid(self.proj(x)).topk(int(x.shape[1] * self.ratio), dim=1)
        return x.take_along_dim(indices, 1) * scores
