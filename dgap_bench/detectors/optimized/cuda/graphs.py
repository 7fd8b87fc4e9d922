"""CUDA graphs of a frozen network, whose hundreds of small kernels take longer to launch than to run."""

import gc
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

Network = Callable[[Tensor], Tensor]
MAX_SAMPLES = 192_000  # Per batch. A graph retains its memory, and larger batches saturate a GPU anyway.
MAX_GRAPHS = 8


def _warm_up(network: Network, x: Tensor) -> None:
    total = network(x).sum()
    if x.requires_grad:
        torch.autograd.grad(total, x)


class CapturedGraph:
    """The forward pass of `network` for inputs shaped like `x`, and its backward pass if `with_gradient`.

    The passes share buffers, which hold the activations of the latest forward call.
    """

    def __init__(self, network: Network, x: Tensor, with_gradient: bool) -> None:
        self._lock = threading.RLock()
        self._latest_token: object = None
        self._forward, self._backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with torch.inference_mode(False), torch.set_grad_enabled(with_gradient):
            self._x = x.detach().clone().requires_grad_(with_gradient)
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):  # Compilation and library initialization cannot be captured.
                _warm_up(network, self._x)
            gc.collect()  # Nor can the destruction of an older graph.
            with torch.cuda.graph(self._forward, stream=stream, capture_error_mode="thread_local"):
                logits = network(self._x)
            self._logits, self._upstream = logits.detach(), torch.empty_like(logits)
            if not with_gradient:
                return
            with torch.cuda.graph(self._backward, self._forward.pool(), stream, capture_error_mode="thread_local"):
                # retain_graph keeps this pass from overwriting activations that a second replay needs.
                (self._gradient,) = torch.autograd.grad(logits, self._x, self._upstream, retain_graph=True)

    def forward(self, x: Tensor, call_token: object) -> Tensor:
        """Return the logits of `x`. `call_token` identifies this call to `backward`."""
        with self._lock:
            self._latest_token = call_token
            self._x.detach().copy_(x)
            self._forward.replay()
            return self._logits.clone()

    def backward(self, x: Tensor, call_token: object, upstream: Tensor) -> Tensor:
        """Backpropagate `upstream` to `x`, repeating the forward pass unless `call_token` is the latest."""
        with self._lock:
            if self._latest_token is not call_token:
                self.forward(x, call_token)
            self._upstream.copy_(upstream)
            self._backward.replay()
            return self._gradient.clone()


class _ReplayFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, graph: CapturedGraph) -> Tensor:
        ctx.save_for_backward(x)
        ctx.graph, ctx.call_token = graph, object()
        return graph.forward(x, ctx.call_token)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return ctx.graph.backward(ctx.saved_tensors[0], ctx.call_token, upstream), None


class CudaGraphModule(torch.nn.Module):
    """A network whose `compute_logits` launches the same kernels for each input shape, and never synchronizes."""

    def __init__(self) -> None:
        super().__init__()
        self._recordings: dict[tuple[object, ...], CapturedGraph] = {}

    def compute_logits(self, x: Tensor) -> Tensor:
        """Map `x` (batch, samples) to logits (batch, 2), with no graph."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` (batch, samples) to logits (batch, 2), through a CUDA graph where possible."""
        if x.is_cpu:  # A single row fits in cache, and makes each score independent of its batch.
            return torch.cat([self.compute_logits(row) for row in x.split(1)])
        if not x.is_cuda:
            return self.compute_logits(x)
        with torch.cuda.device(x.device), torch.autocast("cuda", enabled=False):
            # A gate scores between the two passes of a gradient, so such calls get a separate graph.
            with_gradient = x.requires_grad and torch.is_grad_enabled()
            key = (x.shape, with_gradient, torch.cuda.current_stream())
            if key not in self._recordings:
                if x.numel() > MAX_SAMPLES or len(self._recordings) >= MAX_GRAPHS:
                    return self.compute_logits(x)
                self._recordings[key] = CapturedGraph(self.compute_logits, x, with_gradient)
            logits: Tensor = _ReplayFunction.apply(x, self._recordings[key])
            return logits

    def _apply(self, *arguments: Any, **options: Any) -> Any:
        """Discard the graphs: they hold the addresses of weights, which `to` may change."""
        self._recordings = {}
        return super()._apply(*arguments, **options)  # type: ignore[no-untyped-call]

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_recordings": {}}  # type: ignore[no-untyped-call]
