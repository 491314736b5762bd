# requires: openpyxl==3.1.5
from io import BytesIO

from openpyxl import Workbook, load_workbook
from openpyxl.styles import Font

bold = Font(bold=True)


def handler(event, context):
    book = Workbook()
    sheet = book.active
    for row in [("item", "price"), ("tea", 350), ("milk", 120), ("total", "=SUM(B2:B3)")]:
        sheet.append(row)
    sheet["A1"].font = bold
    file = BytesIO()
    book.save(file)
    saved = load_workbook(file).active
    return {"same": {"rows": [list(row) for row in saved.values], "bold": saved["A1"].font.bold}}
