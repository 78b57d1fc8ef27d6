"""The third of the tasks that no default may be chosen on. The list was fixed before any of them ran."""

HELD_OUT = frozenset({"Focusing", "TCLab", "Motor", "Pusher", "InvertedDoublePendulum", "Walker2d"})
