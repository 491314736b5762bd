// requires: koa@3.3.1 serverless-http@4.0.0
const Koa = require("koa");
const serverless = require("serverless-http");

const app = new Koa({ keys: ["dummy"] });
app.use(async (ctx, next) => {
  await next();
  ctx.cookies.set("cart", "42", { signed: true });
});
app.use((ctx) => {
  ctx.body = { path: ctx.path, item: ctx.query.item };
});
const serve = serverless(app);

exports.handler = async (event, context) => {
  const request = { httpMethod: "GET", path: "/orders", queryStringParameters: { item: "tea" } };
  const response = await serve(request, context);
  return { same: [response.statusCode, response.body, response.multiValueHeaders["set-cookie"]] };
};
