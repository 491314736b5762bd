# requires: jsonschema==4.26.0
from jsonschema import Draft202012Validator

schema = {
    "type": "object",
    "required": ["item", "quantity"],
    "properties": {
        "item": {"type": "string", "pattern": "^[a-z]+$"},
        "quantity": {"type": "integer", "minimum": 1},
    },
}
Draft202012Validator.check_schema(schema)
validator = Draft202012Validator(schema)


def handler(event, context):
    validator.validate({"item": "tea", "quantity": 2})
    errors = validator.iter_errors({"item": "Tea!", "quantity": 0})
    return {"same": sorted(error.message for error in errors)}
