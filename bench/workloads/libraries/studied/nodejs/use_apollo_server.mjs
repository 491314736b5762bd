// requires: @apollo/server@5.5.4 graphql@16.16.0
import { ApolloServer } from "@apollo/server";

const server = new ApolloServer({
  typeDefs: "type Order { id: ID! items: [String!]! } type Query { order(id: ID!): Order }",
  resolvers: { Query: { order: (_, { id }) => ({ id, items: ["tea", "milk"] }) } },
});
server.startInBackgroundHandlingStartupErrorsByLoggingAndFailingAllRequests();

export const handler = async () => {
  const { body } = await server.executeOperation({
    query: "query Order($id: ID!) { order(id: $id) { id items } }",
    variables: { id: "42" },
  });
  return { same: body.singleResult };
};
