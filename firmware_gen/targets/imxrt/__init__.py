"""What is particular to the i.MX RT: its boot header, start-up code, FlexRAM, registers and flasher."""
