# requires: lxml==6.2.1
from lxml import etree

parser = etree.XMLParser(remove_blank_text=True, resolve_entities=False)
total = etree.XPath("sum(/order/line/@price)")
ORDER = b'<order id="42"> <line price="350">tea</line> <line price="120">milk</line> </order>'


def handler(event, context):
    order = etree.fromstring(ORDER, parser)
    etree.SubElement(order, "total").text = str(int(total(order)))
    return {"same": etree.tostring(order, encoding="unicode")}
