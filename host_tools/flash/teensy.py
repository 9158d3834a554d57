"""Flashing a Teensy, whose own loader chip takes an image from PJRC's teensy_loader_cli."""

import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from ...common.console import note
from ...common.errors import EdgesmithError
from ...firmware_gen.elf import intel_hex
from ...firmware_gen.targets.board import BoardSpec
from ...firmware_gen.targets.imxrt.boot_image import BootImage

LOADER = "teensy_loader_cli"
BUTTON_SECONDS = 30.0
KEPT_BYTES = {"TEENSY40": 64 << 10, "TEENSY41": 256 << 10}  # at the end of flash, which is never erased
_WAITING, _FOUND, _FORBIDDEN = "Waiting for Teensy", "Found HalfKay", "Found device but unable to open"


def load_teensy(image: BootImage, board: BoardSpec) -> None:
    mcu, flash = board.teensy_mcu, board.flash_span
    erased_end = flash.end - KEPT_BYTES[mcu]
    for span in board.reserved:
        if span.overlaps(flash.start, erased_end):
            raise EdgesmithError(
                f"The {board.name} reserves '{span.name}' in flash, and PJRC's loader may erase it.",
                f"Keep it at {erased_end:#010x} or above, in the EEPROM, or take it out of the board file.",
            )
    loader = shutil.which(LOADER)
    if loader is None:
        raise EdgesmithError(
            f"A Teensy is flashed by PJRC's {LOADER}, which is not on the PATH.",
            "Install it (apt install teensy-loader-cli, or brew install teensy_loader_cli), "
            "or open the .hex in the Teensy Loader.",
        )
    # Only on Linux can it ask a running sketch to restart into the loader.
    options = [f"--mcu={mcu}", "-v", "-w", *["-s"] * (sys.platform == "linux")]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "firmware.hex"
        file.write_text(intel_hex(image.data, image.address), encoding="ascii")
        status, said = _run([loader, *options, str(file)])
    if _FORBIDDEN in said and _FOUND not in said:
        raise EdgesmithError(
            "The Teensy is there, but you may not open it.",
            "Copy PJRC's 00-teensy.rules to /etc/udev/rules.d, and plug it in again.",
        )
    if _WAITING in said and _FOUND not in said:
        raise EdgesmithError(
            f"No Teensy entered its loader in {BUTTON_SECONDS:g} s.",
            "Connect it with a data cable, and press its button.",
        )
    if status or _FOUND not in said:
        last_words = " ".join(said.split()[-20:])
        raise EdgesmithError(
            f"{LOADER} failed: {last_words}",
            "Check --board, press its button and try again. A Teensy 4.1 needs version 2.2 or later.",
        )


def _run(command: list[str]) -> tuple[int, str]:
    """It would wait for ever for the button. Once it has found the board, it is left to finish."""
    said = ""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", errors="replace"
    ) as process:
        patience = threading.Timer(BUTTON_SECONDS, process.kill)
        patience.start()
        try:
            for line in process.stdout or ():
                said += line
                if _WAITING in line:
                    note("Press the Teensy's button.")
                if _FOUND in line:
                    patience.cancel()
        finally:
            patience.cancel()
    return process.returncode, said
