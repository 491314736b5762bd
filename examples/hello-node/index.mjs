// The smallest useful function, as an ES module.

/** @param {{name?: string}} event */
export async function handler({ name = 'world' }) {
  console.log(`greeting ${name}`);
  return { message: `Hello, ${name}!` };
}
