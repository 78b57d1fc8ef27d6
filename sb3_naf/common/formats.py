"""The format numbers of stored files. Raise one with each change that needs a migration."""

MODEL_FORMAT = 4
BUFFER_FORMAT = 1


def check_format(kind: str, found: int, newest: int) -> None:
    if found > newest:
        raise ValueError(f"This {kind} has format {found}, and this sb3-naf reads up to {newest}. Upgrade sb3-naf.")
