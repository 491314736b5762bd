// An ES module that awaits at its top level.

import { randomUUID } from 'node:crypto';
import { readFile } from 'node:fs/promises';

const { length } = await readFile(new URL(import.meta.url));
let counter = 0;
randomUUID();

export const nested = { handler: async () => [++counter, length > 0, randomUUID()] };
