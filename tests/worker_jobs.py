"""Functions for worker processes to run. Workers import them by name, so they cannot be in a test module."""

import os
import signal

import psutil
import torch

from graphtide.errors import InputError, format_option
from graphtide.training.optimizer import AveragingAdam
from graphtide.training.process_group import ProcessGroup


def apply_gradients(gradients, process_group=None):
    """Take one optimizer step per gradient, and return the averaged weights."""
    network = torch.nn.Linear(3, 1, bias=False)
    torch.nn.init.ones_(network.weight)
    optimizer = AveragingAdam(network, 0.1, 2, process_group or ProcessGroup())
    for gradient in gradients:
        optimizer.online_model(torch.from_numpy(gradient)).backward()
        optimizer.step()
    optimizer.join_workers()
    return network.weight.detach()


def train_on_uneven_shards(gradients, context):
    """Rank n applies n + 1 gradients. Gather the weights, whether `gradients` is mapped, and socket addresses."""
    group, process = context.process_group, psutil.Process()
    weights = apply_gradients(gradients[group.rank * (group.rank + 1) // 2 :][: group.rank + 1], group)
    spans = [mapping.addr.split("-") for mapping in process.memory_maps(grouped=False) if "arrays" in mapping.path]
    is_mapped = any(int(start, 16) <= gradients.ctypes.data < int(stop, 16) for start, stop in spans)
    addresses = {connection.laddr.ip for connection in process.net_connections()}
    return group.gather_objects((weights, is_mapped, addresses))


def kill_nonzero_ranks(_, context):
    if context.process_group.rank:
        os.kill(os.getpid(), signal.SIGKILL)
    context.process_group.all_reduce(torch.zeros(1))


def raise_on_nonzero_ranks(_, context):
    if context.process_group.rank:
        raise InputError(f"Lower {format_option('batch_size')}.")
    context.process_group.all_reduce(torch.zeros(1))
