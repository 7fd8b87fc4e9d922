"""AASIST and AASIST-L (Jung et al., 2022)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dgap_bench.detectors.models import graph
from dgap_bench.detectors.models.encoder import BANDS, POOL, SincNetwork, build_encoder

BRANCHES = (1, 2)
BRANCH_FEATURES = 32


class Aasist(SincNetwork):
    """AASIST with `width` channels. Pooling keeps the fractions `ratios` of the spectral, temporal and branch nodes."""

    def __init__(self, width: int = 64, ratios: tuple[float, float, float] = (0.5, 0.7, 0.5)) -> None:
        super().__init__()
        self.encoder = build_encoder((32, 32, width, width, width, width))
        self.pos_S = nn.Parameter(torch.randn(1, BANDS // POOL, width))
        self.GAT_layer_S = graph.GraphAttention(width, width, temperature=2)
        self.GAT_layer_T = graph.GraphAttention(width, width, temperature=2)
        self.pool_S = graph.GraphPool(width, ratios[0])
        self.pool_T = graph.GraphPool(width, ratios[1])
        for branch in BRANCHES:
            self.register_parameter(f"master{branch}", nn.Parameter(torch.randn(1, 1, width)))
            for layer, in_features in enumerate((width, BRANCH_FEATURES), 1):
                attention = graph.HeterogeneousAttention(in_features, BRANCH_FEATURES, temperature=100)
                self.add_module(f"HtrgGAT_layer_ST{branch}{layer}", attention)
            self.add_module(f"pool_hS{branch}", graph.GraphPool(BRANCH_FEATURES, ratios[2]))
            self.add_module(f"pool_hT{branch}", graph.GraphPool(BRANCH_FEATURES, ratios[2]))
        self.out_layer = nn.Linear(5 * BRANCH_FEATURES, 2)

    def classify(self, feature_maps: Sequence[Tensor]) -> Tensor:
        """Map the single element of `feature_maps` (batch, channels, bands, frames) to logits (batch, 2)."""
        spectral = self.pool_S(self.GAT_layer_S(graph.extract_spectral_nodes(feature_maps[0]) + self.pos_S))
        temporal = self.pool_T(self.GAT_layer_T(graph.extract_temporal_nodes(feature_maps[0])))
        branches = (self._run_branch(branch, temporal, spectral) for branch in BRANCHES)
        temporal, spectral, master = map(torch.maximum, *branches, strict=True)
        readout = [temporal.abs().max(1).values, temporal.mean(1), spectral.abs().max(1).values, spectral.mean(1)]
        logits: Tensor = self.out_layer(torch.cat([*readout, master[:, 0]], 1))
        return logits

    def _run_branch(self, branch: int, temporal: Tensor, spectral: Tensor) -> list[Tensor]:
        get_layer, master = self.get_submodule, self.get_parameter(f"master{branch}")
        temporal, spectral, master = get_layer(f"HtrgGAT_layer_ST{branch}1")(temporal, spectral, master)
        pooled = get_layer(f"pool_hT{branch}")(temporal), get_layer(f"pool_hS{branch}")(spectral), master
        return list(map(torch.add, pooled, get_layer(f"HtrgGAT_layer_ST{branch}2")(*pooled), strict=True))


def build_aasist_l() -> Aasist:
    """Return AASIST-L, the lightweight configuration, with random weights."""
    return Aasist(width=24, ratios=(0.4, 0.5, 0.7))
