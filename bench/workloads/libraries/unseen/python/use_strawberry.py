# requires: strawberry-graphql==0.350.1
import strawberry


@strawberry.type
class Order:
    id: strawberry.ID
    items: list[str]


@strawberry.type
class Query:
    @strawberry.field
    def order(self, id: strawberry.ID) -> Order:
        return Order(id=id, items=["tea", "milk"])


schema = strawberry.Schema(query=Query)


def handler(event, context):
    result = schema.execute_sync(
        "query Order($id: ID!) { order(id: $id) { id items } }", variable_values={"id": "42"}
    )
    return {"same": [result.data, result.errors]}
