# requires: pypdf==7.4.2
from io import BytesIO

from pypdf import PaperSize, PdfReader, PdfWriter


def handler(event, context):
    writer = PdfWriter()
    writer.add_blank_page(*PaperSize.A4)
    writer.add_blank_page(*PaperSize.A5).rotate(90)
    writer.add_metadata({"/Title": "Invoice 42"})
    writer.add_attachment("order.txt", b"tea, milk")
    writer.encrypt("dummy password")
    file = BytesIO()
    writer.write(file)
    reader = PdfReader(file, password="dummy password")
    pages = [[float(page.mediabox.width), page.rotation] for page in reader.pages]
    return {"same": [reader.metadata.title, pages, reader.attachments["order.txt"][0].decode()]}
