"""The output layer of a format 2 bundle's ensemble, and of every ensemble that was retrained from one."""

import onnx
import torch
from torch import Tensor, nn


class NoisyOrHeads(nn.Module):
    """Shares the parameters of `linear`, and replaces its first output by the noisy OR of its first two."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias

    def forward(self, hidden: Tensor) -> Tensor:
        logits = nn.functional.linear(hidden, self.weight, self.bias)
        first, second = logits[:, :1], logits[:, 1:2]
        # The logit of 1 - (1 - sigmoid(first)) * (1 - sigmoid(second)).
        union = torch.cat([first, second, first + second], 1).logsumexp(1, keepdim=True)
        return torch.cat([union, logits[:, 1:]], 1)


def has_noisy_or_heads(graph: bytes) -> bool:
    return any(node.op_type == "ReduceLogSumExp" for node in onnx.load_from_string(graph).graph.node)
