// requires: @nestjs/core@12.7.0 @nestjs/common@12.7.2 reflect-metadata@0.2.2 rxjs@7.8.2
import "reflect-metadata";
import { Dependencies, Injectable, Module, Scope } from "@nestjs/common";
import { ContextIdFactory, NestFactory } from "@nestjs/core";

class Orders {
  constructor(prices) {
    this.prices = prices;
  }

  total(items) {
    return items.reduce((sum, item) => sum + this.prices[item], 0);
  }
}
class Shop {}

// Plain JavaScript has no decorator syntax.
Injectable({ scope: Scope.REQUEST })(Orders);
Dependencies("PRICES")(Orders);
Module({ providers: [Orders, { provide: "PRICES", useValue: { tea: 350, milk: 120 } }] })(Shop);

const app = await NestFactory.createApplicationContext(Shop, { logger: ["error"] });

export const handler = async () => {
  const orders = await app.resolve(Orders, ContextIdFactory.create());
  return { same: orders.total(["tea", "milk"]) };
};
