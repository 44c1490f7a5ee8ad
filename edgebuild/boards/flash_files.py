"""The files that RIOT flashes beside the image, as on an ESP32. They are kept with it in one archive."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

ARCHIVE = "flash-files.zip"
FACTS = ("BINDIR", "BOOTLOADER_BIN")  # RIOT's variables that say which they are


def paths(facts: Mapping[str, str]) -> list[Path]:
    """Lists those that a build makes. An ESP8266's bootloader is a file of RIOT's own."""
    if not facts["BOOTLOADER_BIN"]:
        return []
    folder, bootloader = Path(facts["BINDIR"]), Path(facts["BOOTLOADER_BIN"])
    return [folder / "partitions.bin", *([bootloader] if bootloader.is_relative_to(folder) else [])]


def keep(facts: Mapping[str, str], folder: Path) -> None:
    with zipfile.ZipFile(folder / ARCHIVE, "w") as archive:
        for path in paths(facts):
            archive.writestr(zipfile.ZipInfo(path.name), path.read_bytes())  # without a date


def put_back(facts: Mapping[str, str], folder: Path) -> None:
    for path in paths(facts):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(zipfile.Path(folder / ARCHIVE, path.name).read_bytes())
