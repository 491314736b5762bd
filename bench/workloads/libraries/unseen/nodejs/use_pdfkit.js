// requires: pdfkit@0.21.0
const { buffer } = require("node:stream/consumers");
const PDFDocument = require("pdfkit");

exports.handler = async () => {
  const document = new PDFDocument({ size: "A4", info: { CreationDate: new Date(0) } });
  document.font("Helvetica-Bold").fontSize(20).text("Invoice 42");
  document.font("Times-Roman").fontSize(12).list(["tea", "milk"]);
  const width = document.widthOfString("Total: 470");
  document.end();
  const file = await buffer(document);
  return { same: [file.toString("latin1", 0, 8), file.length, width] };
};
