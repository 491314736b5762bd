# requires: marshmallow==4.4.0
from marshmallow import Schema, fields, validate


class Line(Schema):
    item = fields.Str(required=True)
    quantity = fields.Int(load_default=1, validate=validate.Range(min=1))


class Order(Schema):
    email = fields.Email(required=True)
    placed = fields.DateTime()
    lines = fields.List(fields.Nested(Line))


schema = Order()


def handler(event, context):
    order = schema.load(
        {"email": "ada@example.com", "placed": "2024-05-01T12:00:00Z", "lines": [{"item": "tea"}]}
    )
    errors = schema.validate({"email": "ada", "lines": [{"quantity": 0}]})
    return {"same": {"order": schema.dump(order), "errors": errors}}
