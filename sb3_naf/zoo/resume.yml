# Empty on purpose: a resumed run takes its settings from the earlier run and from -params.
default: {}
atari: {}
