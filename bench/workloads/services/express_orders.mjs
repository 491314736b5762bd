// requires: express@5.3.0 serverless-http@4.0.0 pg@8.23.1 @aws-lambda-powertools/logger@2.36.0
// requires: @aws-lambda-powertools/metrics@2.36.0 @aws-lambda-powertools/tracer@2.36.0
// A service whose route makes one DynamoDB call and one PostgreSQL query.
import { Logger } from '@aws-lambda-powertools/logger';
import { Metrics, MetricUnit } from '@aws-lambda-powertools/metrics';
import { Tracer } from '@aws-lambda-powertools/tracer';
import { DynamoDBClient, GetItemCommand } from '@aws-sdk/client-dynamodb';
import express from 'express';
import pg from 'pg';
import serverless from 'serverless-http';

const logger = new Logger({ serviceName: 'orders' });
const metrics = new Metrics({ serviceName: 'orders', namespace: 'shop' });
const tracer = new Tracer({ serviceName: 'orders' });
const dynamodb = tracer.captureAWSv3Client(new DynamoDBClient());
const { CONNECTS, DATABASE_URL } = process.env;
const maxUses = CONNECTS === 'for each request' ? 1 : Infinity;
const pool = new pg.Pool({ connectionString: DATABASE_URL, maxUses });
if (CONNECTS === 'in init') await pool.query('select 1');

const app = express();
app.use(express.json());
app.get('/orders/:number', async (request, response) => {
  const { number } = request.params;
  const { Item } = await dynamodb.send(
    new GetItemCommand({ TableName: 'orders', Key: { id: { S: number } } }),
  );
  const { rows } = await pool.query('select $1::int + 41 as total', [number]);
  logger.info('read an order', { number });
  metrics.addMetric('OrdersRead', MetricUnit.Count, 1);
  response.json({ state: Item.state.S, total: rows[0].total });
});
const adapter = serverless(app);

export const handler = async (event, context) => {
  logger.addContext(context);
  const segment = tracer.getSegment();
  const subsegment = segment.addNewSubsegment('## handler');
  tracer.setSegment(subsegment);
  try {
    return (await adapter(event, context)).body;
  } finally {
    subsegment.close();
    tracer.setSegment(segment);
    metrics.publishStoredMetrics();
  }
};
