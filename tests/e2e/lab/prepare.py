"""Fills the cache, so that no scenario spends its deadline on a download or a build."""

from lab import clients, mirror, streams
from lab.cache import KAFKA, jars


def main() -> None:
    for version in (KAFKA, "3.9.1", "3.6.1"):
        jars(version)
    for family in clients.FAMILIES:
        clients.command(family)
    streams.command()
    mirror.class_path()


if __name__ == "__main__":
    main()
