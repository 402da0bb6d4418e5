"""Muon (Jordan et al. 2024): momentum whose matrices are orthogonalised before each step."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn


class Muon(torch.optim.Optimizer):
    """Unlike `torch.optim.Muon`, it takes convolution kernels, and treats all of one shape in one batch."""

    def __init__(
        self, kernels: Iterable[Tensor], lr: float | Tensor, momentum: float = 0.95, weight_decay: float = 0.0
    ):
        super().__init__(kernels, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            kernels_by_shape = defaultdict(list)
            for kernel in group["params"]:
                if kernel.grad is not None:
                    kernels_by_shape[kernel.shape].append(kernel)
                    if "velocity" not in self.state[kernel]:
                        self.state[kernel]["velocity"] = torch.zeros_like(kernel)
            for shape, kernels in kernels_by_shape.items():
                gradients = [kernel.grad for kernel in kernels]
                velocities = [self.state[kernel]["velocity"] for kernel in kernels]
                torch._foreach_lerp_(velocities, gradients, 1 - group["momentum"])
                lookahead = torch.stack(torch._foreach_lerp(gradients, velocities, group["momentum"]))
                updates = _orthogonalised(lookahead.flatten(2)).view(-1, *shape)
                updates = group["lr"] * updates.add_(torch.stack(kernels), alpha=group["weight_decay"])
                torch._foreach_sub_(kernels, list(updates))


def muon_and_adam(
    network: nn.Module, kernels: Sequence[Tensor], rates: tuple[float, float], weight_decay: float
) -> list[torch.optim.Optimizer]:
    """Muon for `kernels`, and Adam for the network's other parameters."""
    rest = [values for values in network.parameters() if not any(values is kernel for kernel in kernels)]
    return [Muon(kernels, rates[0], 0.9, weight_decay), torch.optim.Adam(rest, rates[1], (0.9, 0.99), foreach=True)]


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Bring the singular values near one, by the authors' quintic Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT.contiguous()
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-20)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return x
