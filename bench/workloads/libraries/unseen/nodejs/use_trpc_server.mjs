// requires: @trpc/server@11.37.2
import { initTRPC } from "@trpc/server";
import { awsLambdaRequestHandler } from "@trpc/server/adapters/aws-lambda";

const t = initTRPC.create();
const router = t.router({
  order: t.procedure.input(Number).query(({ input }) => ({ id: input, items: ["tea", "milk"] })),
});
const serve = awsLambdaRequestHandler({ router });

export const handler = async (_event, context) => {
  const response = await serve(
    {
      version: "2.0",
      routeKey: "$default",
      rawPath: "/order",
      rawQueryString: "input=42",
      headers: { host: "shop.example" },
      requestContext: { domainName: "shop.example", http: { method: "GET", path: "/order" } },
    },
    context,
  );
  return { same: [response.statusCode, JSON.parse(response.body)] };
};
