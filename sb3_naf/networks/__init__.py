"""From observations to Q: scaling, trunks, heads and the policy around them."""
