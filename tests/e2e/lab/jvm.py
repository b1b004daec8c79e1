"""Java command lines that start quickly."""

from __future__ import annotations

import os

from lab.cache import DRIVERS, KAFKA, built, jars

# Scenarios are short, so the optimising compiler and a parallel collector would only cost CPU.
_QUICK = "-Xmx768m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData"


def java(class_path: str, *arguments: str) -> list[str]:
    """$LAB_JVM replaces the flags, as benchmarks need."""
    flags = os.environ.get("LAB_JVM", _QUICK).split()
    logging = {"defaultLogLevel": "warn", "showDateTime": "true", "dateTimeFormat": "HH:mm:ss.SSS"}
    return ["java", *flags, *(f"-Dorg.slf4j.simpleLogger.{key}={value}" for key, value in logging.items()),
            "-cp", class_path, *arguments]


def java_driver(*arguments: str) -> list[str]:
    """Runs a class of `drivers/java`."""
    sources = sorted(path.name for path in (DRIVERS / "java").glob("*.java"))
    classes = built("java", "javac", "-proc:none", "-cp", jars(KAFKA), *sources)
    return java(f"{jars(KAFKA)}:{classes}", *arguments)
