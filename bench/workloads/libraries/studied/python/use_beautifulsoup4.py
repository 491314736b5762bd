# requires: beautifulsoup4==4.15.0
from bs4 import BeautifulSoup, SoupStrainer

PAGE = """<h1>Shop</h1><ul>
<li class="item"><a href="/tea">Tea &amp; honey</a> <b>3.50</b></li>
<li class="item sold"><a href="/milk">Milk</a> <b>1.20</b></li>
<li class="item"><a href="/rice">Rice</a> <b>2.00</b></li></ul>"""
lists = SoupStrainer("ul")


def handler(event, context):
    soup = BeautifulSoup(PAGE, "html.parser", parse_only=lists)
    items = soup.select("li.item:not(.sold)")
    return {"same": [[li.a["href"], li.a.get_text(), li.b.get_text()] for li in items]}
