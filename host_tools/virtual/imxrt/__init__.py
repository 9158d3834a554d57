"""The i.MX RT around the timed core: its boot ROM, clocks and peripherals."""
