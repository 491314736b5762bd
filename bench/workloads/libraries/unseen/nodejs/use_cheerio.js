// requires: cheerio@1.2.0
const cheerio = require("cheerio");

const PAGE = '<h1>Order 42</h1><ul><li data-price="350">tea<li data-price="120">milk</ul>';

exports.handler = async () => {
  const $ = cheerio.load(PAGE);
  const items = $("li")
    .toArray()
    .map((item) => [$(item).text(), $(item).data("price")]);
  $("h1").addClass("paid").append(" <em>paid</em>");
  return { same: [items, $("body").html()] };
};
