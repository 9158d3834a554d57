"""What ends a run of the virtual board."""


class BoardEvent(Exception):
    pass


class BoardFault(BoardEvent):
    """The firmware did something that would hang or misbehave on silicon, without an exception to catch."""

    def __init__(self, why: str, pc: int | None = None) -> None:
        super().__init__(why)
        self.why = why
        self.pc = pc


class Halt(BoardEvent):
    """The core sleeps or spins for good."""


class Reset(BoardEvent):
    pass


class ResetToDownloader(Reset):
    """Asked of the ROM by the firmware; it overrides the boot switch once."""


class PowerOff(BoardEvent):
    pass
