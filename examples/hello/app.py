"""The smallest useful function."""


def handler(event: dict[str, str], context: object) -> dict[str, str]:
    name = event.get("name", "world")
    print(f"greeting {name}")
    return {"message": f"Hello, {name}!"}
