"""Users' text, made safe for a terminal."""


def printable(text: str) -> str:
    """Spell out control and direction characters, so that a name can neither move the cursor nor fake a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
