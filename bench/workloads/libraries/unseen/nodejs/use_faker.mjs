// requires: @faker-js/faker@10.6.0
import { faker, fakerDE } from "@faker-js/faker";

export const handler = async () => {
  fakerDE.seed(42);
  return {
    same: [fakerDE.person.fullName(), fakerDE.location.streetAddress()],
    fresh: [faker.string.uuid(), faker.string.alphanumeric(24)],
  };
};
