"""`HTGraph` in a custom training loop, with a margin loss. The events are simulated."""

import torch

import graphtide as gt

events = gt.read_events(gt.simulate_events(6000, 400))
training_count = 4800
feed = gt.Feed(events, training_count, negatives=4, batch_size=100)

torch.manual_seed(0)
network = feed.network()
optimizer = torch.optim.Adam(network.parameters(), lr=0.005)


def iterate_margins(start, stop, seed):
    """For each batch, the logit of each true destination minus that of each of its negatives."""
    memory = network.empty_memory(feed.nodes)
    for block, batch, valid in feed.portions(start, stop, seed):
        # Passing `updated` with the batch gives the memory updater its gradient.
        updated = None if block is None else network.remember(memory, block)
        if batch is not None:
            logits = network(memory, batch, updated).view_as(valid)
            yield (logits[:, :1] - logits[:, 1:])[valid[:, 1:]]


for epoch in range(3):
    network.train()
    for margin in iterate_margins(0, training_count, seed=epoch):
        optimizer.zero_grad()
        (1 - margin).relu().mean().backward()
        optimizer.step()

    network.eval()
    with torch.no_grad():
        margins = torch.cat(list(iterate_margins(training_count, len(events), seed=0)))
    win_rate = margins.gt(0).float().mean().item()
    print(f"Epoch {epoch + 1}: later events outscore {win_rate:.1%} of their negatives")
