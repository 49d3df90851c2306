"""Every page and frame is read, or the error names it and the fix."""

import email.message
import io

import openpyxl
import pptx
import pytest
from openpyxl.drawing.image import Image as SheetPicture

from stretto_memory.errors import LimitExceeded, NeedsOcr, Unreadable
from stretto_memory.loaders import document_of, load, mime_of, ocr
from stretto_memory.loaders.extraction import extract
from tests.support.documents import word
from tests.support.printed import printed, saved, scan, scanned

INVOICE = scan(
    "Invoice 4711 from the harbour office",
    "",
    ("Item", "Count", "Price"),
    ("Lamp", "7", "90"),
    ("Desk", "6", "1,200.50"),
)
TABLE = "| Item | Count | Price |\n| --- | --- | --- |\n| Lamp | 7 | 90 |\n| Desk | 6 | 1,200.50 |"
STAMP = "Received by the records office on 3 May 2030, and filed under number 000123 of that year."


def typed(canvas):
    canvas.drawString(72, 700, "Typed")


def mail(**attachments):
    message = email.message.EmailMessage()
    message["Subject"] = "Papers"
    message.set_content("See these.")
    for name, content in attachments.items():
        message.add_attachment(content, "application", "octet-stream", filename=name.replace("_", "."))
    return message.as_bytes()


def pasted():
    return word(edit=lambda document: document.add_picture(io.BytesIO(saved(INVOICE))))


@pytest.mark.long
def test_a_scanned_page_is_read_under_its_stamp_with_its_table(file):
    first, second = document_of(file("a.pdf", printed(typed, scanned(INVOICE, STAMP)))).parts
    assert (first.text, second.page, second.text.count("000123")) == ("Typed", 2, 1)
    assert "Invoice 4711" in second.text and TABLE in second.text


@pytest.mark.long
@pytest.mark.parametrize("angle", [2, 90, 180])
def test_a_photo_is_read_whichever_way_up_it_is(file, angle):
    assert TABLE in load(file("a.jpg", saved(INVOICE.rotate(angle, 3, True, fillcolor="white"), "JPEG")))


@pytest.mark.long
def test_every_frame_attachment_and_pasted_scan_is_read(file):
    fax = saved(scan("First sheet"), "TIFF", save_all=True, append_images=[scan("Second sheet")])
    assert [(part.page, part.text) for part in document_of(file("a.tif", fax)).parts] == [
        (1, "First sheet"),
        (2, "Second sheet"),
    ]
    found = document_of(file("a.eml", mail(a_png=saved(scan("Total 48")), b_txt=b"Notes", c_zip=b"PK")))
    assert found.text.endswith(
        "See these.\n\n# Attachment: a.png\n\nTotal 48\n\n# Attachment: b.txt\n\nNotes"
    )
    assert '"c.zip" was not read' in found.warning
    assert TABLE in load(file("a.docx", pasted()))
    with pytest.raises(Unreadable, match="finds no text"):
        load(file("a.png", saved(scan())))


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("a.pdf", lambda: printed(typed, scanned(INVOICE), scanned(INVOICE, STAMP)), "pages 2, 3"),
        ("a.png", lambda: saved(INVOICE), "a picture"),
        ("a.eml", lambda: mail(b_pdf=printed(scanned(INVOICE))), '"b.pdf", page 1'),
        ("a.docx", pasted, "its pictures"),
    ],
)
def test_without_the_extra_a_scan_is_refused_with_the_fix(monkeypatch, name, content, named):
    monkeypatch.setattr(ocr, "is_installed", lambda: False)
    with pytest.raises(NeedsOcr, match=rf"{named} can only be read by OCR.*\[ocr\]"):
        extract(content(), mime_of(name), 10**8)


def test_a_scan_that_has_a_text_layer_needs_no_ocr(monkeypatch):
    def draw(canvas):
        scanned(INVOICE)(canvas)
        canvas.drawString(40, 300, "Invoice 4711", mode=3)

    monkeypatch.setattr(ocr, "is_installed", lambda: False)
    assert extract(printed(draw), "application/pdf", 10**8).text == "Invoice 4711"


def test_too_many_scans_are_refused_before_any_is_read(monkeypatch):
    monkeypatch.setattr(ocr, "MAX_PAGES", 1)
    monkeypatch.setattr(ocr, "blocks_in", None)
    with pytest.raises(LimitExceeded, match="2 scanned pages"):
        extract(printed(scanned(INVOICE), scanned(INVOICE)), "application/pdf", 10**8)


def test_a_screenshot_on_a_slide_or_a_sheet_is_not_left_out_in_silence():
    screenshot = saved(INVOICE.resize((600, 400)))
    deck, book = pptx.Presentation(), openpyxl.Workbook()
    slide = deck.slides.add_slide(deck.slide_layouts[5])
    slide.shapes.title.text = book.active["A1"] = "Sales"
    slide.shapes.add_picture(io.BytesIO(screenshot), 0, 0)
    book.active.add_image(SheetPicture(io.BytesIO(screenshot)), "A3")
    for name, document in [("a.pptx", deck), ("a.xlsx", book)]:
        document.save(out := io.BytesIO())
        assert extract(out.getvalue(), mime_of(name), 2**24).warning == "Its pictures (1) were not read."
