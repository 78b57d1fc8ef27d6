"""``sb3-naf enjoy``"""

from sb3_naf.zoo.launch import launch


def main(argv: list[str]) -> None:
    """:param argv: The flags of rl-zoo's ``enjoy``"""
    # Look where train writes. The zoo's default folder would make it search the Hugging Face Hub.
    launch("enjoy", ["--folder", "logs", *argv])
