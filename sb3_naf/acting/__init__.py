"""From a policy to the actions that a machine executes."""
