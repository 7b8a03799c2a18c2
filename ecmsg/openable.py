"""Which files from other people may be handed to the desktop or a browser to open.

Every system runs dozens of kinds of file, so it is the harmless ones that are listed.
"""

from pathlib import PurePath

_DOCUMENTS = {".txt", ".log", ".md", ".json", ".pdf"}
_PICTURES = {".png", ".jpg", ".jpeg", ".gif", ".webp", ".avif", ".heic", ".bmp", ".tif", ".tiff"}
_SOUNDS = {".mp3", ".m4a", ".aac", ".flac", ".ogg", ".opus", ".wav"}
_FILMS = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi"}
_HARMLESS = _DOCUMENTS | _PICTURES | _SOUNDS | _FILMS
_PAGES = {".html", ".htm", ".shtml", ".xhtml", ".xht", ".mht", ".mhtml", ".svg", ".svgz", ".xml"}


def is_harmless(name: str) -> bool:
    return PurePath(name).suffix.lower() in _HARMLESS


def disarmed(name: str) -> str:
    """Return the name, with `.txt` added if a browser would run the scripts in such a file."""
    return f"{name}.txt" if PurePath(name).suffix.lower() in _PAGES else name
