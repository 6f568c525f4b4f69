"""The operations of a layer, with backward passes that make fewer passes over memory than autograd's would."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fastgrpo.policy.adapters import adapted, has_adapter


def project(x: Tensor, *linears: Any) -> Sequence[Tensor]:
    """[T,H] through each of several linear layers, with any adapters."""
    if has_adapter(linears[0]):  # all have one, or none
        bases = project(x, *(linear.base_layer for linear in linears))
        return [adapted(linear, x, output) for linear, output in zip(linears, bases, strict=True)]
    if not torch.is_grad_enabled() or any(type(linear) is not nn.Linear for linear in linears):
        return [linear(x) for linear in linears]  # not `forward`: a hook adds a 4-bit layer's bias
    outputs: Sequence[Tensor] = _Products.apply(
        x, *(each for linear in linears for each in (linear.weight, linear.bias))
    )
    return outputs


def rms_norm(x: Tensor, norm: Any) -> Tensor:
    """Over the last dimension, in fp32."""
    x, weight, epsilon = x.float(), norm.weight, norm.variance_epsilon
    if not x.is_cpu:  # which alone lacks a fused kernel
        return nn.functional.rms_norm(x, weight.shape, weight, epsilon)
    return _Norm.apply(x, weight, epsilon) if torch.is_grad_enabled() else _normed(x, weight, epsilon)[0]


def rotation(cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """RoPE's [1,T,D] tables as `rotate` takes them. With its first half negated, the sine multiplies a plain roll."""
    first, second = sin.chunk(2, -1)
    return cos.transpose(0, 1), torch.cat([-first, second], -1).transpose(0, 1)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """[T, heads, D] under RoPE."""
    return _Rotation.apply(x, cos, sin) if x.requires_grad else _rotated(x, cos, sin, 1)


def gated(gate: Tensor, up: Tensor, activation: nn.Module) -> Tensor:
    """The activation is computed again for the backward pass, which is no slower than keeping it."""
    return _Gate.apply(gate, up, activation) if gate.requires_grad else _gated(gate, up, activation)


def weight_gradient(weight: Tensor) -> tuple[Tensor, Tensor | None]:
    """What a backward pass adds to, and what it then returns. Adding to an existing gradient spares a temporary."""
    return (weight.grad, None) if weight.grad is not None else (fresh := torch.zeros_like(weight), fresh)


def add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    if total.dtype == left.dtype:
        total.addmm_(left, right)
    else:
        total.add_(left @ right)


class _Products(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *parameters: Any) -> tuple[Tensor, ...]:
        ctx.weights = parameters[::2]
        matrices = [weight.to(x.dtype) for weight in ctx.weights]
        ctx.save_for_backward(x, *matrices)
        return tuple(nn.functional.linear(x, *pair) for pair in zip(matrices, parameters[1::2], strict=True))

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor) -> tuple[Tensor | None, ...]:
        x, *matrices = ctx.saved_tensors
        x_grad = upstreams[0] @ matrices[0]
        for upstream, matrix in zip(upstreams[1:], matrices[1:], strict=True):
            x_grad.addmm_(upstream, matrix)
        gradients: list[Tensor | None] = [x_grad]
        for upstream, weight, has_bias in zip(upstreams, ctx.weights, ctx.needs_input_grad[2::2], strict=True):
            fresh = None
            if weight.requires_grad:
                total, fresh = weight_gradient(weight)
                add_product(total, upstream.T, x)
            gradients += [fresh, upstream.sum(0, dtype=torch.float32) if has_bias else None]
        return tuple(gradients)


def _gated(gate: Tensor, up: Tensor, activation: nn.Module) -> Tensor:
    opened: Tensor = activation.forward(gate)
    return opened.mul_(up)


class _Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor, activation: nn.Module) -> Tensor:
        ctx.save_for_backward(gate, up)
        ctx.activation = activation
        return _gated(gate, up, activation)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        gate, up = ctx.saved_tensors
        with torch.enable_grad():
            opened = ctx.activation(gate := gate.detach().requires_grad_())
        return *torch.autograd.grad(opened, gate, upstream * up), opened.detach().mul_(upstream), None


def _normed(x: Tensor, weight: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    scale = torch.full_like(length, epsilon).addcmul_(length, length, value=1 / x.shape[-1]).rsqrt_()
    return (x * scale).mul_(weight), scale


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        output, scale = _normed(x, weight, epsilon)
        ctx.save_for_backward(x, weight, scale)
        return output

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, scale = ctx.saved_tensors
        # LayerNorm's fused kernel with a mean of zero, and then without the mean's own gradient.
        x_grad, weight_grad, _ = torch.ops.aten.native_layer_norm_backward(
            upstream, x, weight.shape, torch.zeros_like(scale), scale, weight, None, [*ctx.needs_input_grad[:2], False]
        )
        if x_grad is not None:
            x_grad += (upstream @ weight)[..., None] * scale / len(weight)
        return x_grad, weight_grad, None


def _rotated(x: Tensor, cos: Tensor, sin: Tensor, direction: int) -> Tensor:
    return (x * cos).addcmul_(x.roll(x.shape[-1] // 2, -1), sin, value=direction)


class _Rotation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.tables = cos, sin
        return _rotated(x, cos, sin, 1)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        cos, sin = ctx.tables
        return _rotated(upstream, cos, sin, -1), None, None
