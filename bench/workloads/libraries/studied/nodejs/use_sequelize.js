// requires: sequelize@6.37.8 pg@8.23.1
const { DataTypes, Op, Sequelize } = require("sequelize");

const sequelize = new Sequelize("postgres://orders@127.0.0.1/shop", {
  logging: false,
  pool: { max: 2, min: 0, idle: 0, acquire: 3000 },
});
const Order = sequelize.define("order", {
  id: { type: DataTypes.UUID, defaultValue: DataTypes.UUIDV4, primaryKey: true },
  email: { type: DataTypes.STRING, validate: { isEmail: true } },
  total: DataTypes.INTEGER,
});

exports.handler = async () => {
  const order = Order.build({ email: "ada", total: 470 });
  const problems = await order.validate().catch(({ errors }) => errors.map((e) => e.message));
  const { queryGenerator } = sequelize.getQueryInterface();
  const sql = queryGenerator.selectQuery("orders", { where: { total: { [Op.gt]: 100 } } });
  return { same: { problems, sql }, fresh: [order.id] };
};
