// requires: nodemailer@11.4.1
import nodemailer from "nodemailer";

const transport = nodemailer.createTransport({ streamTransport: true, buffer: true });

export const handler = async () => {
  const { envelope, message, messageId } = await transport.sendMail({
    from: "Shop <shop@example.com>",
    to: "ada@example.com",
    subject: "Order 42",
    text: "Your invoice is attached.",
    attachments: [{ filename: "invoice.csv", content: "tea,350\n" }],
  });
  const [, boundary] = message.toString().match(/boundary="(.+?)"/);
  return { same: envelope, fresh: [messageId, boundary] };
};
