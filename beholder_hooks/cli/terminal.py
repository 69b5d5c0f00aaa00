"""Text from a log directory, made safe to print."""


def printable(text: str) -> str:
    """Control characters are spelled out, so that a name cannot give orders to the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
