# requires: faker==40.83.0
from faker import Faker

fake = Faker()
seeded = Faker("de_DE")


def handler(event, context):
    seeded.seed_instance(42)
    return {"same": [seeded.name(), seeded.address()], "fresh": [fake.uuid4(), fake.sha256()]}
