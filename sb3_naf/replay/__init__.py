"""The stores of transitions, and drawing batches from them."""
