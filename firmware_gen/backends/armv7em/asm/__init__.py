"""Loop nests of M7 instructions, which print as scheduled assembly and as portable C."""
