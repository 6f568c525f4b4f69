"""The layouts for sampling. Keys and values lie in pages, so no response pays for another's length."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from fastgrpo.policy.attention import attend_block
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
        width = getattr(config, "head_dim", None) or config.hidden_size // self.heads
        self.dtype, self.device = hardware.cache_dtype, hardware.device
        # One a layer, so that growing never holds two whole pools.
        empty = torch.zeros(2, 0, self.kv_heads, PAGE, width, dtype=self.dtype, device=self.device)
        self.stores = [empty] * config.num_hidden_layers
        self.owners: list[Span] = []

    def extend(self, spans: Sequence[Span], counts: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Make room for more tokens in each span. Returns the page and the place of each new token."""
        places = []
        for span, tokens in zip(spans, counts, strict=True):
            for index in range(span.length, span.length + tokens):
                if index % PAGE == 0:
                    span.pages.append(len(self.owners))
                    self.owners.append(span)
                places.append((span.pages[-1], index % PAGE))
            span.length += tokens
        if len(self.owners) > (capacity := self.stores[0].shape[1]):
            more = self.round(max(len(self.owners), capacity * 3 // 2)) - capacity
            for layer, store in enumerate(self.stores):
                self.stores[layer] = pad(store, (0, 0, 0, 0, 0, 0, 0, more))
        pages, offsets = torch.tensor(places, device=self.device).T
        return pages, offsets

    def write(self, layer: int, places: tuple[Tensor, Tensor], key: Tensor, value: Tensor) -> None:
        pages, offsets = places
        for store, states in zip(self.stores[layer], (key, value), strict=True):
            store[pages, :, offsets] = states.to(store.dtype)

    def release(self, span: Span) -> None:
        """Move the last pages into the holes that this leaves."""
        left = len(self.owners) - len(span.pages)
        holes = [page for page in span.pages if page < left]
        moved = [page for page in range(left, len(self.owners)) if self.owners[page] is not span]
        for hole, page in zip(holes, moved, strict=True):
            owner = self.owners[hole] = self.owners[page]
            owner.pages[owner.pages.index(page)] = hole
        del self.owners[left:]
        targets, sources = torch.tensor([holes, moved], dtype=torch.long, device=self.device)
        for store in self.stores:
            store[:, targets] = store[:, sources]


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

    Each page is attended to on its own, a prompt's by its whole group at once. A token's results
    are then merged, weighted by each page's log-sum-exp.
    """

    def __init__(self, prompts: Pool, prompt_of: Sequence[Span], responses: Pool, spans: Sequence[Span]) -> None:
        pages, offsets = responses.extend(spans, [1] * len(spans))
        # The token in each row. Padding repeats the last, which writes the same keys to the same place.
        self.rows = torch.arange(responses.round(len(spans)), device=pages.device).clamp(max=len(spans) - 1)
        self._responses, self._places = responses, (pages[self.rows], offsets[self.rows])
        shared = _Read(prompts, prompt_of, first_row=0)
        own = _Read(responses, spans, first_row=shared.rows)
        self._reads = (shared, own)
        table = torch.cat([shared.table, own.table], 2)[self.rows].flatten(0, 1)
        self._table, self._absent = table.clamp(min=0), table < 0
        self.stores = (*prompts.stores, *responses.stores)
        # All that tells this step from another of the same shapes.
        self.indices = (*self._places, self._table, self._absent, shared.queries, shared.mask, own.queries, own.mask)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        self._responses.write(layer, self._places, key, value)
        query = query.to(self._responses.dtype)
        outputs, normalisers = zip(*(read.attend(layer, query, scale) for read in self._reads), strict=True)
        weights = torch.cat(normalisers)[self._table].masked_fill_(self._absent, -torch.inf).softmax(-1)
        merged = embedding_bag(self._table, torch.cat(outputs), mode="sum", per_sample_weights=weights.to(query.dtype))
        return merged.view_as(query)


class _Read:
    """Which tokens read which pages of a pool. Results have rows [page, kv head, seat, head in its set]."""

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
        table = np.where(page_of < 0, -1, first_row + row).reshape(len(spans), pool.heads, -1)
        mask = np.where(np.arange(PAGE) < filled[:, None, None], 0, -np.inf).repeat(pool.kv_heads, 0)

        device = pool.device
        self.rows = pages * seats * pool.heads
        self.table = torch.from_numpy(table).to(device)  # [B, heads, most pages]: its rows, then -1
        self.queries = torch.from_numpy(reader * pool.kv_heads + kv_head).to(device)  # [pages, kv heads, seats]
        self.mask = torch.from_numpy(mask).to(device, pool.dtype)
        self._stores, self._pages, self._per_kv = pool.stores, pages, per_kv

    def attend(self, layer: int, query: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        keys, values = self._stores[layer][:, : self._pages].flatten(1, 2)
        width = query.shape[-1]
        queries = query.reshape(-1, self._per_kv * width).index_select(0, self.queries.flatten())
        scores = torch.baddbmm(self.mask, queries.view(len(keys), -1, width), keys.mT, alpha=scale).float()
        weights = scores.softmax(-1)
        normaliser = scores.amax(-1) - weights.amax(-1).log_()
        return torch.bmm(weights.to(values.dtype), values).view(-1, width), normaliser.view(-1)
