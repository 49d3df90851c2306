"""The formats that are read, and the MIME types that file names stand for."""

import functools
import mimetypes
from pathlib import PurePath

BINARY = "application/octet-stream"
JSON = "application/json"
JSON_LINES = "application/jsonl"
MARKDOWN = "text/markdown"
TABLES = ("text/csv", "text/tab-separated-values")
RECORDS = (JSON, JSON_LINES, *TABLES)  # text that loads as data
HTML = ("text/html", "application/xhtml+xml")

_OFFICE = "application/vnd.openxmlformats-officedocument"
_OPEN = "application/vnd.oasis.opendocument"
PDF = "application/pdf"
DOCX = f"{_OFFICE}.wordprocessingml.document"
PPTX = f"{_OFFICE}.presentationml.presentation"
ODT = f"{_OPEN}.text"
ODS = f"{_OPEN}.spreadsheet"
EML = "message/rfc822"
MSG = "application/vnd.ms-outlook"
RTF = "application/rtf"
EPUB = "application/epub+zip"

_SPREADSHEETS = {
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".xlsm": "application/vnd.ms-excel.sheet.macroenabled.12",
    ".xls": "application/vnd.ms-excel",
    ".ods": ODS,
}
_PARSED = _SPREADSHEETS | {
    ".pdf": PDF,
    ".docx": DOCX,
    ".pptx": PPTX,
    ".odt": ODT,
    ".rtf": RTF,
    ".epub": EPUB,
    ".eml": EML,
    ".msg": MSG,
    ".html": HTML[0],
    ".xhtml": HTML[1],
}
SPREADSHEETS = tuple(_SPREADSHEETS.values())
# The types that the parser turns into Markdown, each with its usual name
PARSED = {mime: suffix[1:].upper() for suffix, mime in _PARSED.items()}
PICTURES = tuple(
    f"image/{kind}" for kind in ("png", "jpeg", "webp", "avif", "gif", "bmp", "tiff", "heic", "heif")
)
NAMES = (
    "text, Markdown, HTML, PDF, DOCX, PPTX, ODT, RTF, EPUB, EML, MSG, XLSX, XLS, ODS, CSV, JSON or a picture"
)

_OTHER_TEXT = (
    JSON,
    JSON_LINES,
    "image/svg+xml",
    *(
        f"application/{kind}"
        for kind in (
            "xml",
            "yaml",
            "x-sh",
            "x-csh",
            "x-tcl",
            "x-tex",
            "x-latex",
            "x-texinfo",
            "x-troff",
            "x-troff-man",
            "sql",
        )
    ),
)

# What Python's own table lacks in some version, or spells in a way that providers refuse.
_SUFFIXES = _PARSED | {
    ".avif": "image/avif",
    ".bmp": "image/bmp",
    ".flac": "audio/flac",
    ".js": "text/javascript",
    ".jsonl": JSON_LINES,
    ".m4a": "audio/mp4",
    ".markdown": MARKDOWN,
    ".md": MARKDOWN,
    ".ndjson": JSON_LINES,
    ".ogg": "audio/ogg",
    ".wav": "audio/wav",
    ".webp": "image/webp",
    ".yaml": "application/yaml",
    ".yml": "application/yaml",
}


@functools.cache
def _types() -> dict[str, str]:
    # A new table holds only Python's entries, so every machine gives the same answer.
    return mimetypes.MimeTypes().types_map[True] | _SUFFIXES


def mime_of(name: str) -> str:
    """The MIME type that a file name stands for."""
    return _types().get(PurePath(name).suffix.lower(), BINARY)


def is_document(mime: str) -> bool:
    return mime.startswith("text/") or mime in PARSED or mime in _OTHER_TEXT


def is_parsed(mime: str) -> bool:
    """Whether it is read in the parser's process."""
    return mime in PARSED or mime in PICTURES


def holds_data(mime: str) -> bool:
    """Whether a file of this type loads as rows or JSON data, and not as text."""
    return mime in RECORDS or mime in SPREADSHEETS
