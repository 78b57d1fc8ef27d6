from importlib.util import find_spec

# The oldest versions are tested without the benchmark's extra.
collect_ignore_glob = [] if find_spec("cheetah") and find_spec("highway_env") else ["*"]
