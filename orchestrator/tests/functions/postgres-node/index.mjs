// Queries PostgreSQL through a pool that init has used.
import pg from 'pg';

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL, idleTimeoutMillis: 0 });
await pool.query('SELECT 1');

export const handler = async ({ n }) => {
  const text = 'SELECT $1::int + 1, pg_backend_pid()';
  return (await pool.query({ text, values: [n], rowMode: 'array' })).rows[0];
};
