// requires: handlebars@4.7.10
const Handlebars = require("handlebars");

Handlebars.registerHelper("money", (cents) => (cents / 100).toFixed(2));
const receipt = Handlebars.compile(
  "<h1>{{name}}</h1>{{#each lines}}<p>{{item}}: {{money price}}</p>{{/each}}",
);

exports.handler = async () => {
  const lines = [
    { item: "tea & milk", price: 470 },
    { item: "rice", price: 200 },
  ];
  return { same: receipt({ name: "Ada", lines }) };
};
