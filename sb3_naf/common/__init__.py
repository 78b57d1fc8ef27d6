"""What every algorithm shares: the training loop, networks, losses and replay buffers."""
