"""Pages as a printer or a scanner makes them."""

import io

from PIL import Image, ImageDraw, ImageFont
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas


def printed(*pages):
    """A PDF of 600 by 800 points. Each page is a function that draws on a canvas."""
    canvas = Canvas(out := io.BytesIO(), (600, 800))
    for draw in pages:
        canvas.setFont("Helvetica", 10)
        draw(canvas)
        canvas.showPage()
    canvas.save()
    return out.getvalue()


def table(rows, ruled=lambda row: True, top=760, width=130):
    """A page with a grid, which has a rule over the rows for which `ruled` is true."""

    def draw(canvas):
        ys = [top + 10 - 13 * row for row in range(len(rows) + 1) if row in (0, len(rows)) or ruled(row)]
        canvas.grid([37 + width * column for column in range(len(rows[0]) + 1)], ys)
        for row, cells in enumerate(rows):
            for column, cell in enumerate(cells):
                canvas.drawString(40 + width * column, top - 13 * row, cell)

    return draw


def scan(*rows):
    """A picture of lines of text. A tuple is a table's row."""
    picture = Image.new("RGB", (750, 500), "white")
    for row, cells in enumerate(rows):
        for column, cell in enumerate([cells] if isinstance(cells, str) else cells):
            place, font = (40 + 240 * column, 40 + 44 * row), ImageFont.load_default(26)
            ImageDraw.Draw(picture).text(place, cell, "black", font)
    return picture


def scanned(picture, stamp=""):
    def draw(canvas):
        canvas.setPageSize((600, 400))
        canvas.drawImage(ImageReader(picture), 0, 0, 600, 400)
        canvas.drawString(40, 20, stamp)

    return draw


def saved(picture, kind="PNG", **options):
    picture.save(out := io.BytesIO(), kind, **options)
    return out.getvalue()
