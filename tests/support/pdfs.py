"""PDFs for tests."""

from io import BytesIO

from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject


def _names(**entries):
    return DictionaryObject(
        {
            NameObject(f"/{key}"): NameObject(f"/{value}") if isinstance(value, str) else value
            for key, value in entries.items()
        }
    )


def pdf(*pages, password=None):
    """Each page has one line of text, or none."""
    writer = PdfWriter()
    font = _names(Type="Font", Subtype="Type1", BaseFont="Helvetica")
    for text in pages:
        page = writer.add_blank_page(612, 792)
        if text:
            stream = DecodedStreamObject()
            stream.set_data(f"BT /F1 12 Tf 72 720 Td ({text}) Tj ET".encode())
            page[NameObject("/Resources")] = _names(Font=_names(F1=font))
            page.replace_contents(stream)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    made = BytesIO()
    writer.write(made)
    return made.getvalue()
