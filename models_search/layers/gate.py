"""The gated linear unit (Dauphin et al. 2017), for feature maps that have their channels last in memory."""

from torch import Tensor, nn
from torch.nn import functional as F


class Gate(nn.Module):
    """Maps N×2C×H×W to N×C×H×W as `nn.GLU(1)` does, but keeps the gradient's channels last too."""

    def forward(self, x: Tensor) -> Tensor:
        x = x.permute(0, 2, 3, 1)
        if not x.is_cpu:
            return F.glu(x).permute(0, 3, 1, 2)
        # A CPU's sigmoid is five times as fast on one long run of memory as on a short one for each pixel.
        values, gates = x.chunk(2, 3)
        return (values * gates.contiguous().sigmoid()).permute(0, 3, 1, 2)
