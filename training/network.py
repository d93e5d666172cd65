"""Stacks of small networks, with the backward pass written out.

At these sizes autograd spends longer on bookkeeping than on arithmetic. Here every buffer is allocated
once, all parameters lie in one flat tensor, and a bias is the weight of a constant input.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from export.actor import Activation

Step = Callable[[], object]
SILU_OF_THIS_IS_ONE = 1.2784645427610738
"""Lets the activation run over a whole buffer and leave its row of ones as it is."""


class Network:
    """`members` networks of one shape that share nothing, and `extra` free parameters."""

    def __init__(self, sizes: Sequence[int], members: int = 1, extra: int = 0, device: str = "cpu") -> None:
        self._shape = sizes, members, extra, device
        shapes = [(members, outputs, 1 + inputs) for inputs, outputs in pairwise(sizes)]
        counts = [*map(math.prod, shapes), extra]
        self.parameters = torch.zeros(sum(counts), device=device)
        self.weights = self.parameters[: sum(counts) - extra]
        *layers, self.extra = self.parameters.split_with_sizes(counts)
        self.layers = [layer.view(shape) for layer, shape in zip(layers, shapes, strict=True)]
        """Each is (members, outputs, 1 + inputs), with the bias in the first column."""
        self._maps = [(layer[0, :, 1:], layer[0, :, 0]) for layer in self.layers]

    def initialise(self, last_layer_range: float, generator: torch.Generator) -> None:
        for layer in self.layers:
            bound = last_layer_range if layer is self.layers[-1] else (layer.shape[-1] - 1) ** -0.5
            layer.copy_(torch.empty(layer.shape).uniform_(-bound, bound, generator=generator))

    def copy(self) -> "Network":
        twin = Network(*self._shape)
        twin.parameters.copy_(self.parameters)
        return twin

    def affine_maps(self) -> list[tuple[Tensor, Tensor]]:
        """Return the first member's weights and biases, on the processor."""
        return [(weight.cpu(), bias.cpu()) for weight, bias in self._maps]


class Pass:
    """Layers wired to an input buffer of shape (1 + inputs, batch), whose first row is all ones."""

    def __init__(self, layers: Sequence[Tensor], inputs: Tensor, activation: Activation) -> None:
        self._layers, self._activation = layers, activation
        members, batch = len(layers[0]), inputs.shape[-1]
        hidden = [inputs.new_ones(members, layer.shape[-1], batch) for layer in layers[1:]]
        self._inputs = [inputs, *hidden]
        # ReLU's slope can be read from its output, so it works in place.
        self._sums = (
            hidden if activation == "relu" else [torch.full_like(h, SILU_OF_THIS_IS_ONE) for h in hidden]
        )
        self.output = inputs.new_zeros(members, layers[-1].shape[1], batch)
        self._steps: list[Step] = []
        for layer, source, total, result in zip(layers, self._inputs, self._sums, hidden, strict=False):
            bend = (
                result.relu_ if activation == "relu" else partial(torch.ops.aten.silu.out, total, out=result)
            )
            self._steps += [product(layer, source, total[:, 1:]), bend]
        self._steps.append(product(layers[-1], self._inputs[-1], self.output))

    def forward(self) -> Tensor:
        for step in self._steps:
            step()
        return self.output

    def backward_to_weights(self, gradients: Sequence[Tensor]) -> Step:
        """Return a step that takes the loss's slope from `output` and fills `gradients`, layer by layer."""
        steps, slopes = self._slopes()
        for slope, source, gradient in zip(slopes, self._inputs, gradients, strict=True):
            steps.append(product(slope, source.mT, gradient))
        return partial(_run, steps)

    def backward_to_inputs(self, rows: slice, result: Tensor) -> Step:
        """Return a step that takes the loss's slope from `output` and gives it for some input rows."""
        steps, slopes = self._slopes()
        return partial(_run, [*steps, product(self._layers[0][..., rows].mT, slopes[0], result)])

    def _slopes(self) -> tuple[list[Step], list[Tensor]]:
        steps: list[Step] = []
        slopes = [self.output]
        for layer, total in zip(self._layers[:0:-1], self._sums[::-1], strict=True):
            slope = torch.zeros_like(total)
            if self._activation == "relu":
                unbend = partial(
                    torch.ops.aten.threshold_backward.grad_input, slope, total, 0, grad_input=slope
                )
            else:
                unbend = partial(torch.ops.aten.silu_backward.grad_input, slope, total, grad_input=slope)
            steps += [product(layer[..., 1:].mT, slopes[0], slope[:, 1:]), unbend]
            slopes.insert(0, slope[:, 1:])
        return steps, slopes


class Adam:
    """Adam with its usual constants, on one flat tensor. Fill `gradient`, then `step`."""

    def __init__(self, network: Network) -> None:
        self._weights, self._parameters, self.gradient = network.weights, network.parameters, network.copy()
        self._gradient = self.gradient.parameters.zero_()
        self.moments = self._gradient.new_zeros(2, len(self._gradient))
        self._mean, self._square = self.moments
        self._divisor = torch.zeros_like(self._gradient)

    def step(self, rate: float, count: int, weight_decay: float) -> None:
        """Take step number `count`, counted from 1. The free parameters do not decay."""
        if weight_decay:
            self.gradient.weights.add_(self._weights, alpha=weight_decay)
        self._mean.lerp_(self._gradient, 0.1)
        self._square.lerp_(torch.square(self._gradient, out=self._divisor), 0.001)
        correction = math.sqrt(1 - 0.999**count)
        torch.sqrt(self._square, out=self._divisor).add_(1e-8 * correction)
        self._parameters.addcdiv_(self._mean, self._divisor, value=-rate * correction / (1 - 0.9**count))


def product(left: Tensor, right: Tensor, result: Tensor) -> Step:
    """Return a step that multiplies two stacks of matrices into `result`."""
    if left.shape[-1] == 1:
        return partial(torch.mul, left, right, out=result)
    if not result.is_cpu:
        return lambda: result.copy_(left @ right)
    # NumPy's BLAS works on the same memory, and on AMD processors runs at twice the speed of torch's.
    return partial(np.matmul, left.numpy(), right.numpy(), result.numpy())


def _run(steps: Sequence[Step]) -> None:
    for step in steps:
        step()
