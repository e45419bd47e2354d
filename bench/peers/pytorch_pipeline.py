"""A transformers Llama under torch.distributed.pipelining, cut between layers to balance FLOPs."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage
from torch.distributed.pipelining.schedules import PipelineScheduleSingle, get_schedule_class
from torch.nn.functional import cross_entropy

V_SHAPED = ("ZBVZeroBubble", "DualPipeV")


class Part(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, layers: slice, first: bool, last: bool) -> None:
        super().__init__()
        self.enter = model.model.embed_tokens if first else torch.nn.Identity()
        self.layers = model.model.layers[layers]
        self.rotary = model.model.rotary_emb
        self.leave = torch.nn.Sequential(*([model.model.norm, model.lm_head] if last else []))

    def forward(self, inputs: Any) -> Any:
        hidden = self.enter(inputs)
        angles = self.rotary(hidden, torch.arange(hidden.shape[1]).unsqueeze(0))
        for layer in self.layers:
            hidden = layer(hidden, position_embeddings=angles)  # With no mask, SDPA is causal.
        return self.leave(hidden)


def balanced_edges(model: Any, stages: int) -> list[int]:
    """The layer at which each stage begins, and the end. The head counts by its parameters."""
    layers = len(model.model.layers)
    layer_size = sum(weight.numel() for weight in model.model.layers[0].parameters())
    total = layers + model.lm_head.weight.numel() / layer_size
    return [min(layers, round(total * stage / stages)) for stage in range(stages)] + [layers]


def split_stages(model: Any, name: str, batch: int) -> tuple[Any, Callable[[Any], None]]:
    """Returns this rank's modules, and a function that runs forward and backward on tokens."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    kind = get_schedule_class(name)
    single = issubclass(kind, PipelineScheduleSingle)
    count = ranks if single else 2 * ranks
    mine = [rank] if single else [rank, count - 1 - rank if name in V_SHAPED else rank + ranks]
    layers = [slice(*ends) for ends in itertools.pairwise(balanced_edges(model, count))]
    parts = [Part(model, layers[index], index == 0, index == count - 1) for index in mine]
    stages = [
        PipelineStage(part, index, count, torch.device("cpu"))
        for part, index in zip(parts, mine, strict=True)
    ]

    def loss_of(logits: Any, targets: Any) -> Any:
        return cross_entropy(logits.flatten(0, 1), targets.flatten())

    schedule = kind(stages[0] if single else stages, n_microbatches=batch, loss_fn=loss_of)

    def find_gradients(tokens: Any) -> None:
        inputs = [tokens[:, :-1].contiguous()] if 0 in mine else []
        targets = tokens[:, 1:] if count - 1 in mine else None
        schedule.step(*inputs, target=targets, return_outputs=False)

    return torch.nn.ModuleList(parts), find_gradients
