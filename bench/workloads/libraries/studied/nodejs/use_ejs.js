// requires: ejs@7.0.2
const ejs = require("ejs");

const receipt = ejs.compile(
  "<h1><%= name %></h1><% for (const { item, cents } of lines) { %>" +
    "<p><%= item %>: <%= (cents / 100).toFixed(2) %></p><% } %>",
);

exports.handler = async () => {
  const lines = [
    { item: "Tea & honey", cents: 350 },
    { item: "Milk", cents: 120 },
  ];
  return { same: receipt({ name: "<Ada>", lines }) };
};
