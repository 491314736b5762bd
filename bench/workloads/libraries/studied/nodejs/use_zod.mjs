// requires: zod@4.6.7
import * as z from "zod";

const Order = z.object({
  email: z.email(),
  currency: z.enum(["EUR", "USD"]).default("EUR"),
  lines: z.array(z.object({ item: z.string().trim(), quantity: z.coerce.number().positive() })),
});

export const handler = async () => {
  const order = Order.parse({ email: "ada@example.com", lines: [{ item: " tea", quantity: "2" }] });
  const { error } = Order.safeParse({ email: "ada", lines: [] });
  return { same: [order, error.issues.map((issue) => issue.message)] };
};
