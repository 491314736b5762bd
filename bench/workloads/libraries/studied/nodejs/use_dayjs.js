// requires: dayjs@1.11.23
const dayjs = require("dayjs");

dayjs.extend(require("dayjs/plugin/utc"));
dayjs.extend(require("dayjs/plugin/timezone"));
dayjs.extend(require("dayjs/plugin/relativeTime"));

exports.handler = async () => {
  const placed = dayjs.utc("2024-05-01T12:00:00Z");
  const due = placed.add(30, "day");
  return { same: [due.tz("Asia/Tokyo").format(), due.from(placed), dayjs().isAfter(due)] };
};
