// requires: @middy/core@7.9.2 @middy/http-json-body-parser@7.9.2 @middy/http-error-handler@7.9.2
import middy from "@middy/core";
import httpErrorHandler from "@middy/http-error-handler";
import jsonBodyParser from "@middy/http-json-body-parser";

const order = middy()
  .use(jsonBodyParser())
  .use(httpErrorHandler({ logger: false }))
  .handler(async ({ body }) => ({ statusCode: 201, body: body.item }));

export const handler = async (event, context) => {
  const post = (body) => order({ headers: { "content-type": "application/json" }, body }, context);
  const created = await post('{"item":"tea"}');
  const refused = await post("{");
  return { same: [created, refused.statusCode] };
};
