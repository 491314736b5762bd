// requires: drizzle-orm@0.45.4
import { desc, gt } from "drizzle-orm";
import { integer, pgTable, serial, text } from "drizzle-orm/pg-core";
import { drizzle } from "drizzle-orm/pg-proxy";

const orders = pgTable("orders", {
  id: serial("id").primaryKey(),
  item: text("item").notNull(),
  total: integer("total"),
});
const db = drizzle(async () => ({ rows: [[42, "tea", 350]] }));

export const handler = async () => {
  const query = db.select().from(orders).where(gt(orders.total, 100)).orderBy(desc(orders.id));
  return { same: [query.toSQL(), await query] };
};
