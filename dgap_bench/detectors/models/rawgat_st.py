"""RawGAT-ST (Tak et al., 2021)."""

from collections.abc import Sequence

from torch import Tensor, nn

from dgap_bench.detectors.models.encoder import SincNetwork, build_encoder
from dgap_bench.detectors.models.graph import GraphAttention, GraphPool, extract_spectral_nodes, extract_temporal_nodes

WIDTHS = (32, 32, 64, 64, 64, 64)


class RawGatSt(SincNetwork):
    """RawGAT-ST with multiplicative fusion. Its projections fix the input length at about 64,600 samples."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder1 = build_encoder(WIDTHS, broadcast=True)
        self.encoder2 = build_encoder(WIDTHS, broadcast=True)
        self.GAT_layer1 = GraphAttention(64, 32)
        self.GAT_layer2 = GraphAttention(64, 32)
        self.GAT_layer3 = GraphAttention(32, 16)
        self.pool1 = GraphPool(32, 0.64)
        self.pool2 = GraphPool(32, 0.81)
        self.pool3 = GraphPool(16, 0.64)
        self.proj1 = nn.Linear(14, 12)
        self.proj2 = nn.Linear(23, 12)
        self.proj = nn.Linear(16, 1)
        self.proj_node = nn.Linear(7, 2)

    def classify(self, feature_maps: Sequence[Tensor]) -> Tensor:
        """Map the spectral and the temporal `feature_maps` (batch, channels, bands, frames) to logits (batch, 2)."""
        spectral = self.proj1(self.pool1(self.GAT_layer1(extract_spectral_nodes(feature_maps[0]))).mT)
        temporal = self.proj2(self.pool2(self.GAT_layer2(extract_temporal_nodes(feature_maps[1]))).mT)
        fused = self.pool3(self.GAT_layer3((spectral * temporal).mT))
        logits: Tensor = self.proj_node(self.proj(fused)[..., 0])
        return logits
