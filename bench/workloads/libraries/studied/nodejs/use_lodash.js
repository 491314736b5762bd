// requires: lodash@4.18.1
const _ = require("lodash");

const items = ["tea", "milk", "rice"];
const orders = _.times(200, (id) => ({ id, item: items[id % 3], total: (id % 7) * 50 }));

exports.handler = async () => {
  const totals = _.mapValues(_.groupBy(orders, "item"), (group) => _.sumBy(group, "total"));
  const audit = _.map(_.sampleSize(orders, 20), "id");
  return { same: totals, fresh: [audit.join(",")] };
};
