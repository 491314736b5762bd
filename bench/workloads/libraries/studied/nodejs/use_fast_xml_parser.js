// requires: fast-xml-parser@5.12.2
const { XMLBuilder, XMLParser } = require("fast-xml-parser");

const parser = new XMLParser({ ignoreAttributes: false, parseAttributeValue: true });
const builder = new XMLBuilder({ ignoreAttributes: false });
const ORDER = '<order id="42"><line price="350">tea</line><line price="120">milk</line></order>';

exports.handler = async () => {
  const { order } = parser.parse(ORDER);
  order.total = order.line.reduce((sum, line) => sum + line["@_price"], 0);
  return { same: builder.build({ order }) };
};
