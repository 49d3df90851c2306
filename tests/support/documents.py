"""Small PDF and DOCX files, made on the spot."""

import io

import docx
from pypdf import PdfWriter
from pypdf.generic import (
    ArrayObject,
    DecodedStreamObject,
    DictionaryObject,
    NameObject,
    NumberObject,
    RectangleObject,
    TextStringObject,
)


def _stream(data):
    stream = DecodedStreamObject()
    stream.set_data(data)
    return stream


def _dictionary(**entries):
    return DictionaryObject(
        {NameObject(f"/{key}"): NameObject(v) if type(v) is str else v for key, v in entries.items()}
    )


def pdf(*pages, password=None, form=None, scanned=(), tilde_means=None):
    """A page is a line of text, a list of (x, y, text), or None for only a drawing.

    `form` fills a field on the first page. The pages numbered in `scanned` lie on a picture.
    `tilde_means` is UTF-16 in hex.
    """
    writer = PdfWriter()
    font = _dictionary(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
    if tilde_means:
        font[NameObject("/ToUnicode")] = writer._add_object(
            _stream(f"1 beginbfchar\n<7E> <{tilde_means}>\nendbfchar".encode())
        )
    for number, text in enumerate(pages, 1):
        page = writer.add_blank_page(600, 800)
        page[NameObject("/Resources")] = resources = _dictionary(Font=_dictionary(F1=font))
        lines = [(50, 700, text)] if isinstance(text, str) else text or []
        content = " ".join(f"BT /F1 12 Tf {x} {y} Td ({words}) Tj ET" for x, y, words in lines)
        if number in scanned:
            picture, eight = _stream(bytes(range(64))), NumberObject(8)
            picture.update(_dictionary(Subtype="/Image", ColorSpace="/DeviceGray"))
            picture.update(_dictionary(Width=eight, Height=eight, BitsPerComponent=eight))
            resources[NameObject("/XObject")] = _dictionary(Scan=writer._add_object(picture))
            content = f"q 600 0 0 800 0 0 cm /Scan Do Q {content}"
        page.replace_contents(_stream((content or "0 0 99 99 re f").encode()))
    for name, value in (form or {}).items():
        field = _dictionary(Subtype="/Widget", FT="/Tx", Rect=RectangleObject([180, 694, 300, 714]))
        field.update(_dictionary(T=TextStringObject(name), V=TextStringObject(value)))
        fields = ArrayObject([writer.add_annotation(0, field).indirect_reference])
        writer.root_object[NameObject("/AcroForm")] = _dictionary(Fields=fields)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    out = io.BytesIO()
    writer.write(out)
    return out.getvalue()


def word(*paragraphs, edit=lambda document: None):
    document = docx.Document()
    for text in paragraphs:
        document.add_paragraph(text)
    edit(document)
    out = io.BytesIO()
    document.save(out)
    return out.getvalue()
