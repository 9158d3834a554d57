"""Users' text, made safe to stand in generated C."""

import re


def c_string(text: str) -> str:
    """A string literal. Octal escapes have a fixed length; '?' could start a trigraph."""
    escaped = (chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in text.encode())
    return f'"{"".join(escaped)}"'


def c_comment(text: str) -> str:
    """Text that can neither end nor continue the comment that holds it."""
    return re.sub(r"[^ -~]|[*\\?]", "_", text)
