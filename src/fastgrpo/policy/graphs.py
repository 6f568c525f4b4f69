"""Decoding steps replayed as CUDA graphs, which spares the launch of a thousand small kernels a token."""

from collections.abc import Callable
from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor

from fastgrpo.policy.pages import Decode

Step = Callable[[Tensor, Tensor, Decode], Tensor]  # [B] ids, [B] positions and their layout, to [B,V] logits
KEPT = 8  # graphs
DEVICES = ("cuda",)


def can_replay(config: Any, device: torch.device) -> bool:
    """Two kinds of RoPE read the positions on the host at every step, which a recording cannot do."""
    return device.type in DEVICES and config.rope_parameters["rope_type"] not in ("dynamic", "longrope")


class Replayed:
    """A step whose layouts are padded, so that a few recordings serve them all."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._stores: list[int] = []
        self._graphs: LRUCache[object, tuple[list[Tensor], Decode, Callable[[], Tensor]]] = LRUCache(KEPT)

    def __call__(self, ids: Tensor, positions: Tensor, layout: Decode) -> Tensor:
        if (stores := [store.data_ptr() for store in layout.stores]) != self._stores:  # a pool has grown
            self._graphs.clear()
            self._stores = stores
        inputs = [ids, positions, *layout.indices]
        if (shapes := tuple(tensor.shape for tensor in inputs)) not in self._graphs:
            # The layout is kept since the recording writes to its buffers.
            self._graphs[shapes] = inputs, layout, record(lambda: self._step(ids, positions, layout))
        recorded, _, replay = self._graphs[shapes]
        for old, new in zip(recorded, inputs, strict=True):
            old.copy_(new)
        return replay()


def record(work: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """A function that runs the same kernels on the same memory again. `work` must bear repeating."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        work()  # libraries allocate on their first call, which a recording may not
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
        output = work()

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay
