"""Renders a table as HTML."""

import html
import zlib
from string import Template

PAGE = Template("<h1>Report $seed</h1>\n<table>\n$rows</table>\n")
ROW = Template('<tr class="$stripe">$cells</tr>\n')
CELL = Template("<td>$text</td>")


def render_row(number: int, seed: int) -> str:
    texts = (html.escape(f"<{number}> & {seed * column % 1009}") for column in range(10))
    cells = "".join(CELL.substitute(text=text) for text in texts)
    return ROW.substitute(stripe="odd" if number % 2 else "even", cells=cells)


def run(seed: int) -> int:
    rows = "".join(render_row(number, seed) for number in range(1400 + seed % 140))
    return zlib.crc32(PAGE.substitute(seed=seed, rows=rows).encode())
