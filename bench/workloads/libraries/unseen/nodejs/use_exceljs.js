// requires: exceljs@4.4.0
const ExcelJS = require("exceljs");

exports.handler = async () => {
  const written = new ExcelJS.Workbook();
  const sheet = written.addWorksheet("Orders");
  sheet.addRows([
    ["tea", 350],
    ["milk", 120],
    ["total", { formula: "SUM(B1:B2)", result: 470 }],
  ]);
  sheet.getRow(3).font = { bold: true };
  const read = await new ExcelJS.Workbook().xlsx.load(await written.xlsx.writeBuffer());
  const orders = read.getWorksheet("Orders");
  return { same: [orders.getColumn(2).values.slice(1), orders.getCell("A3").font.bold] };
};
