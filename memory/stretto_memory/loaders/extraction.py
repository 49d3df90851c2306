"""Which reader a document goes to, and what it holds besides its text. Only the parser's process imports this."""

import email
import email.policy
import io
import re
import zipfile
from collections.abc import Iterator
from email.message import Message

from PIL import Image

from stretto_drivers.errors import StrettoError
from stretto_drivers.image import pictures
from stretto_memory.errors import LimitExceeded, NeedsOcr, Unreadable
from stretto_memory.loaders import formats, ocr, pages, texts
from stretto_memory.loaders.documents import Document, Part

_LOGO_PIXELS = 300_000  # a smaller picture inside a document is no scan
_ICON_PIXELS = 50_000  # a smaller one is not worth a warning
_CAPTION = 500  # characters. A document with no more text than this is there for its pictures.
_PLACEHOLDER = re.compile(r"!\[[^]]*\]\([^)]*\)")  # of a picture, in Markdown
_MAX_DEPTH = 10  # of mails attached to mails


def extract(data: bytes, mime: str, limit: int, depth: int = 0) -> Document:
    """`limit` is the bytes that it may unpack to."""
    _check_unpacked_size(data, limit)
    try:
        return _read(data, mime, limit, depth)
    except (StrettoError, MemoryError, ImportError):
        raise
    except Exception as error:  # each library has errors of its own, in words that may quote the document
        kind, words = formats.PARSED.get(mime, "image"), repr(error).lower()
        if "password" in words or "encrypted" in words:
            raise Unreadable(f"the {kind} file needs a password. Save a copy without one.") from None
        if "security" in words:
            raise LimitExceeded("it is too large or too deeply nested to parse. Split it.") from None
        raise Unreadable(
            f"it is not a readable {kind} file. Save it again as {kind}, with no password."
        ) from None


def _read(data: bytes, mime: str, limit: int, depth: int) -> Document:
    # Each reader takes a tenth of a second to import.
    if mime == formats.PDF:
        from stretto_memory.loaders import pdf

        return pdf.read(data)
    if mime in formats.SPREADSHEETS:
        from stretto_memory.loaders import sheets

        return _with_unread(sheets.read(data, mime), len(_pictures_in(data)))
    if mime in formats.PICTURES:
        return _picture(data)
    if mime == formats.EML:
        return _mail(data, limit, depth)
    from stretto_memory.loaders import office, slides

    return _with_pictures(slides.read(data) if mime == formats.PPTX else office.read(data, mime, limit), data)


def _check_unpacked_size(data: bytes, limit: int) -> None:
    if zipfile.is_zipfile(packed := io.BytesIO(data)):
        unpacked = sum(entry.file_size for entry in zipfile.ZipFile(packed).infolist())
        if unpacked > limit:
            raise LimitExceeded(
                f"it unpacks to {unpacked:,} bytes, and a document may have {limit:,}. Split it."
            )


def _picture(data: bytes) -> Document:
    count = pictures.count(io.BytesIO(data), "it")
    ocr.check(count, "a picture")
    found = list(map(ocr.blocks_in, pictures.frames(io.BytesIO(data), "it")))
    if not any(found):
        raise Unreadable(
            "OCR finds no text in the picture. To show it to a model, use a PromptTask's `images`."
        )
    empty = ", ".join(str(number) for number, blocks in enumerate(found, 1) if not blocks)
    return Document(
        pages.parts_of(found, headings=False),
        warning=f"OCR found no text on page {empty}." if empty else None,
    )


def _pixels(data: bytes) -> int:
    try:
        with Image.open(io.BytesIO(data), formats=pictures.READABLE) as image:
            return image.width * image.height
    except (OSError, ValueError):
        return 0


def _pictures_in(data: bytes) -> list[bytes]:
    """Those of a packed document, but its icons and its preview."""
    if not data.startswith(b"PK"):
        return []
    archive = zipfile.ZipFile(io.BytesIO(data))
    names = (name for name in archive.namelist() if "thumbnail" not in name.lower())
    found = (archive.read(name) for name in names if formats.mime_of(name) in formats.PICTURES)
    return [each for each in found if _pixels(each) > _ICON_PIXELS]


def _with_unread(document: Document, count: int) -> Document:
    note = f"Its pictures ({count}) were not read. {document.warning or ''}".strip()
    return Document(document.parts, warning=note) if count else document


def _with_pictures(document: Document, data: bytes) -> Document:
    """A scan may have been pasted into a document."""
    found = _pictures_in(data)
    large = [each for each in found if _pixels(each) > _LOGO_PIXELS]
    words = _PLACEHOLDER.sub("", document.text).strip()
    if not large or len(words) > _CAPTION or (words and not ocr.is_installed()):
        return _with_unread(document, len(found))
    ocr.check(len(large), "its pictures")
    frames = (frame for each in large for frame in pictures.frames(io.BytesIO(each), "a picture in it"))
    read = pages.parts_of(list(map(ocr.blocks_in, frames)), headings=False)
    parts = [*document.parts, *(Part(part.text) for part in read)]
    return _with_unread(Document(parts, warning=document.warning), len(found) - len(large))


def _mail(data: bytes, limit: int, depth: int) -> Document:
    from stretto_memory.loaders import office

    if depth > _MAX_DEPTH:
        raise LimitExceeded(f"its mails are attached {_MAX_DEPTH} deep. Save the inner ones by themselves.")
    message = email.message_from_bytes(data, policy=email.policy.default)
    attached = list(_detach(message))
    body = office.read(message.as_bytes() if attached else data, formats.EML, limit)
    parts, notes = list(body.parts), [body.warning] if body.warning else []
    for name, mime, content in attached:
        try:
            texts.check_format(name, mime)
            found = (
                extract(content, mime, limit, depth + 1)
                if formats.is_parsed(mime)
                else texts.read(content, name, mime)
            )
        except (NeedsOcr, LimitExceeded) as error:
            raise type(error)(f'in its attachment "{name}", {error}') from None
        except StrettoError as error:
            notes.append(f'Its attachment "{name}" was not read: {error}')
            continue
        parts.append(Part(f"# Attachment: {name}\n\n{found.text}"))
        notes += [f'In its attachment "{name}": {found.warning}'] if found.warning else []
    return Document(parts, warning=" ".join(notes) or None)


def _detach(message: Message) -> Iterator[tuple[str, str, bytes]]:
    """Take the attachments out of a mail, and give the name, type and content of each."""
    if message.get_content_maintype() != "multipart" or not message.is_multipart():
        return
    kept: list[Message | str] = []
    for part in message.get_payload():
        assert isinstance(part, Message)
        mime, name = part.get_content_type(), part.get_filename()
        if (
            mime.startswith(("multipart/", "text/"))
            and not name
            and part.get_content_disposition() != "attachment"
        ):
            yield from _detach(part)
            kept.append(part)
            continue
        content = bytes(part.get_payload(0) if part.is_multipart() else part.get_payload(decode=True))  # type: ignore[arg-type]
        mime = named if (named := formats.mime_of(name or "")) != formats.BINARY else mime
        if mime in formats.HTML:
            content = texts.read(content, name or "", mime).text.encode()
        if (
            mime not in formats.PICTURES
            or part.get_content_disposition() == "attachment"
            or _pixels(content) > _LOGO_PIXELS
        ):
            yield " ".join((name or mime).split()), mime, content
    message.set_payload(kept)
