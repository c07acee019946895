"""Whether a layout fits a model and a number of processes."""

from collections.abc import Sequence

from torch import nn

from trackeval.distributed.parallel.families import Network, networks_of
from trackeval.distributed.parallel.plans import PlannedNetwork
from trackeval.errors import UsageError, listing


def check_layout(module: nn.Module, processes: int, tensor: int, pipeline: int) -> None:
    """Refuse a layout that does not fit, naming those that would. An unsplit model always fits."""
    if tensor == pipeline == 1:
        return
    networks = networks_of(module)
    if problem := _problem(networks, processes, tensor, pipeline):
        divisors = [n for n in range(1, processes + 1) if processes % n == 0]
        fitting = [
            f"{t}x{p}"
            for t in divisors
            for p in divisors
            if not _problem(networks, processes, t, p)
        ]
        raise UsageError(
            f"evaluate.parallel: tensor {tensor} and pipeline {pipeline} do not fit: {problem}. "
            f"With {processes} process(es), tensor x pipeline can be {listing(fitting, 40)}."
        )


def _problem(
    networks: Sequence[Network | PlannedNetwork], processes: int, tensor: int, pipeline: int
) -> str | None:
    if processes % (tensor * pipeline):
        return f"they need a multiple of {tensor * pipeline} processes"
    for network in networks:
        if heads := [count for count in network.heads if count % tensor]:
            return f"{tensor} does not divide the model's {heads[0]} attention heads"
        if widths := [width for width in sorted(network.widths) if width % tensor]:
            return f"{tensor} does not divide the model's width of {widths[0]}"
        if isinstance(network, PlannedNetwork):
            if pipeline > 1:
                return f"a {type(network.module).__name__} can only be split by `tensor`"
        elif pipeline > len(network.blocks):
            return f"the model has only {len(network.blocks)} layers"
    return None
