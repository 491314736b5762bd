// requires: react-dom@19.3.1 react@19.3.1
const { PassThrough } = require("node:stream");
const { text } = require("node:stream/consumers");
const { createElement, useId } = require("react");
const { renderToPipeableStream } = require("react-dom/server");

function Order({ items }) {
  const rows = items.map((item) => createElement("li", { key: item }, item));
  return createElement("ul", { id: useId() }, rows);
}

exports.handler = async () => {
  const page = new PassThrough();
  const { pipe } = renderToPipeableStream(createElement(Order, { items: ["tea", "<milk>"] }), {
    onShellReady: () => pipe(page),
    onShellError: (error) => page.destroy(error),
  });
  return { same: await text(page) };
};
