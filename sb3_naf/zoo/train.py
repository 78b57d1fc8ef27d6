"""``sb3-naf train``"""

from sb3_naf.zoo.launch import launch


def main(argv: list[str]) -> None:
    """:param argv: The flags of rl-zoo's ``train``"""
    launch("train", argv)
