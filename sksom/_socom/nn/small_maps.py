"""Convolutions of tiny feature maps, as one matrix product.

Small images shrink to 2 x 2 or 1 x 1 in a ResNet's later stages. Most of a 3 x 3 kernel
then meets only padding, and yet those stages take most of a CPU's time.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional


class _SmallMapConv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        _, _, height, width = input.shape
        if height > 2 or width > 2 or not input.is_cpu:
            return super().forward(input)
        tops, lefts = (
            range(1, 1 - height, -self.stride[0]),
            range(1, 1 - width, -self.stride[1]),
        )
        kernel = self.weight.permute(0, 2, 3, 1)
        matrix = torch.cat(
            [
                kernel[:, top : top + height, left : left + width].flatten(1)
                for top in tops
                for left in lefts
            ]
        )
        out = functional.linear(input.permute(0, 2, 3, 1).flatten(1), matrix)
        return out.view(len(input), len(tops), len(lefts), -1).permute(0, 3, 1, 2)


def speed_up_small_maps(model: nn.Module) -> None:
    """Change how a model's plain 3 x 3 convolutions compute, but not what."""
    for layer in model.modules():
        if type(layer) is nn.Conv2d and layer.bias is None:
            shape = layer.kernel_size, layer.padding, layer.dilation, layer.groups
            if shape == ((3, 3), (1, 1), (1, 1), 1) and layer.padding_mode == "zeros":
                layer.__class__ = _SmallMapConv2d
