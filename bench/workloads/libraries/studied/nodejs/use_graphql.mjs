// requires: graphql@16.16.0
import { buildSchema, graphql } from "graphql";

const schema = buildSchema(`
  type Order { id: ID!, items: [String!]!, total: Int! }
  type Query { order(id: ID!): Order }
`);
const rootValue = { order: ({ id }) => ({ id, items: ["tea", "milk"], total: 470 }) };

export const handler = async () => {
  const source = "query ($id: ID!) { order(id: $id) { id items total } }";
  return { same: await graphql({ schema, source, rootValue, variableValues: { id: "42" } }) };
};
