"""The layouts for sampling. Keys and values lie in pages, so no response pays for another's length."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from fastgrpo.policy.attention import attend_block, head_width
from fastgrpo.policy.hardware import Hardware

PAGE = 32  # tokens


@dataclass(eq=False)
class Span:
    """The stored tokens of one prompt or one response."""

    pages: list[int] = field(default_factory=list)
    length: int = 0


class Pool:
    """Pages of keys and values. Those in use are always the first, so they are read as one tensor."""

    def __init__(self, config: Any, hardware: Hardware, padded: bool = False) -> None:
        """A `padded` pool is read in sizes that are powers of two, so that the shapes of a step repeat."""
        self.round = (lambda count: 1 << (count - 1).bit_length()) if padded else int
        self.heads, self.kv_heads = config.num_attention_heads, config.num_key_value_heads
        self.width = head_width(config)
        self.dtype, self.device = hardware.cache_dtype, hardware.device
        # Each layer's keys and then its values, as [page and kv head, PAGE, D]. Growing never holds two whole pools.
        self.stores = [self.empty(0, PAGE, self.width)] * (2 * config.num_hidden_layers)
        self.owners: list[Span] = []

    def empty(self, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=self.dtype, device=self.device)

    def extend(self, spans: Sequence[Span], counts: Sequence[int]) -> Tensor:
        """Make room for more tokens in each span. Returns the [new tokens, kv heads] places to `write` them."""
        places = []
        for span, tokens in zip(spans, counts, strict=True):
            for index in range(span.length, span.length + tokens):
                if index % PAGE == 0:
                    span.pages.append(len(self.owners))
                    self.owners.append(span)
                places.append((span.pages[-1], index % PAGE))
            span.length += tokens
        if len(self.owners) > (capacity := len(self.stores[0]) // self.kv_heads):
            more = self.round(max(len(self.owners), capacity * 3 // 2)) - capacity
            for index, store in enumerate(self.stores):
                self.stores[index] = pad(store, (0, 0, 0, 0, 0, more * self.kv_heads))
        pages, offsets = np.array(places).T[..., None]
        return torch.from_numpy((pages * self.kv_heads + np.arange(self.kv_heads)) * PAGE + offsets).to(self.device)

    def write(self, layer: int, places: Tensor, key: Tensor, value: Tensor) -> None:
        for index, states in enumerate((key, value), 2 * layer):
            self.stores[index].view(-1, self.width).index_put_((places,), states.to(self.dtype))

    def release(self, span: Span) -> None:
        """Move the last pages into the holes that this leaves."""
        left = len(self.owners) - len(span.pages)
        holes = [page for page in span.pages if page < left]
        moved = [page for page in range(left, len(self.owners)) if self.owners[page] is not span]
        for hole, page in zip(holes, moved, strict=True):
            owner = self.owners[hole] = self.owners[page]
            owner.pages[owner.pages.index(page)] = hole
        del self.owners[left:]
        if holes:
            targets, sources = torch.tensor([holes, moved], device=self.device)
            for store in self.stores:
                pages = store.unflatten(0, (-1, self.kv_heads))
                pages[targets] = pages[sources]


class Prefill:
    """Several prompts in a row, stored as they are read."""

    def __init__(self, pool: Pool, spans: Sequence[Span], lengths: list[int]) -> None:
        self._pool, self._lengths, self._places = pool, lengths, pool.extend(spans, lengths)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        self._pool.write(layer, self._places, key, value)
        each = zip(*(states.to(value.dtype).split(self._lengths) for states in (query, key, value)), strict=True)
        return torch.cat([attend_block(q, k, v, None, scale) for q, k, v in each])


class Decode:
    """One new token for each of B responses.

    Each page is multiplied on its own, a prompt's by its whole group at once. Between the two
    products, a token's scores from all its pages are gathered for one softmax.
    """

    def __init__(self, prompts: Pool, prompt_of: Sequence[Span], responses: Pool, spans: Sequence[Span]) -> None:
        places, device = responses.extend(spans, [1] * len(spans)), responses.device
        # The token in each row. Padding repeats the last, which writes the same keys to the same place.
        self.rows = torch.arange(responses.round(len(spans)), device=device).clamp(max=len(spans) - 1)
        self._responses, self._places = responses, places[self.rows]
        shared = _Read(prompts, prompt_of, first_row=1)
        own = _Read(responses, spans, first_row=shared.rows.stop)
        table = torch.cat([shared.table, own.table], 2)[self.rows]
        self._table, entries = table.flatten(), torch.arange(table.numel(), device=device)
        self._starts = entries[:: table.shape[2]].contiguous()
        self._inverse = table.new_zeros(own.rows.stop).index_put_((self._table,), entries)
        self._readers, self._reads = torch.cat([shared.readers, own.readers]), (shared, own)
        self.stores = (*prompts.stores, *responses.stores)
        # All that tells this step from another of the same shapes.
        self.indices = (self._places, self._table, self._inverse, self._readers, shared.mask, own.mask)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        self._responses.write(layer, self._places, key, value)
        by_kv_head = query.to(self._responses.dtype).reshape(self._places.numel(), -1)
        whole, queries, parts = self._buffers
        torch.index_select(by_kv_head, 0, self._readers, out=queries)
        for read, part in parts:
            torch.baddbmm(read.mask, part.queries, read.stored(2 * layer).mT, alpha=scale, out=part.scores)
        gathered = whole.scores.index_select(0, self._table).view(len(self._starts), -1)
        torch.index_select(gathered.softmax(-1).view(-1, PAGE), 0, self._inverse, out=whole.weights)
        for read, part in parts:
            torch.bmm(part.weights, read.stored(2 * layer + 1), out=part.outputs)
        return embedding_bag(self._table, whole.outputs, self._starts, mode="sum").view_as(query)

    @cached_property
    def _buffers(self) -> "tuple[_Buffers, Tensor, list[tuple[_Read, _Buffers]]]":
        """Every layer fills the same, since making their views anew costs a CPU nearly as much as the products."""
        pool, rows = self._responses, len(self._inverse)
        whole = _Buffers(*pool.empty(2, rows, pool.width), *pool.empty(2, rows, PAGE))
        whole.scores[0], whole.outputs[0] = -torch.inf, 0  # row 0 stands for the pages that a token lacks
        parts = [(read, _Buffers(*map(read.part, whole))) for read in self._reads]
        return whole, whole.queries[1:].view(len(self._readers), -1), parts


class _Buffers(NamedTuple):
    queries: Tensor
    outputs: Tensor
    scores: Tensor
    weights: Tensor


class _Read:
    """Which tokens read which pages of a pool. Its rows of the buffers are [page, kv head, seat, head in its set]."""

    def __init__(self, pool: Pool, spans: Sequence[Span], first_row: int) -> None:
        seats, pages = pool.round(max(Counter(spans).values())), pool.round(len(pool.owners))
        reader = np.zeros((pages, 1, seats), np.int64)  # an empty seat repeats token 0, and is never read
        filled = np.full(pages, PAGE)
        page_of = np.full((len(spans), 1, 1, pool.round(max(len(span.pages) for span in spans))), -1)
        seat_of = np.zeros((len(spans), 1, 1, 1), np.int64)
        taken: Counter[Span] = Counter()
        for token, span in enumerate(spans):
            reader[span.pages, 0, taken[span]] = token
            filled[span.pages[-1]] = (span.length - 1) % PAGE + 1
            page_of[token, ..., : len(span.pages)], seat_of[token] = span.pages, taken[span]
            taken[span] += 1

        kv_head, per_kv = np.arange(pool.kv_heads)[:, None], pool.heads // pool.kv_heads
        row = ((page_of * pool.kv_heads + kv_head[..., None]) * seats + seat_of) * per_kv + np.arange(per_kv)[:, None]
        table = np.where(page_of < 0, 0, first_row + row).reshape(len(spans), pool.heads, -1)
        mask = np.where(np.arange(PAGE) < filled[:, None, None], 0, -np.inf).repeat(pool.kv_heads, 0)

        self.rows = slice(first_row, first_row + pages * seats * pool.heads)
        self.table = torch.from_numpy(table).to(pool.device)  # [B, heads, most pages]: its rows, then 0
        self.readers = torch.from_numpy(reader * pool.kv_heads + kv_head).flatten().to(pool.device)
        self.mask = torch.from_numpy(mask).to(pool.device, pool.dtype)
        self._stores, self._matrices = pool.stores, pages * pool.kv_heads

    def part(self, buffer: Tensor) -> Tensor:
        return buffer[self.rows].view(self._matrices, -1, buffer.shape[1])

    def stored(self, index: int) -> Tensor:
        return self._stores[index][: self._matrices]
