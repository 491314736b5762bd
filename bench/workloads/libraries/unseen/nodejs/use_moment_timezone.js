// requires: moment-timezone@0.6.6
const moment = require("moment-timezone");

moment.tz.setDefault("Europe/Amsterdam");

exports.handler = async () => {
  const placed = moment("2024-03-30 12:00");
  const due = placed.clone().add(1, "day");
  return {
    same: [due.format(), due.diff(placed, "hours"), due.clone().tz("Asia/Tokyo").format("LLLL z")],
  };
};
