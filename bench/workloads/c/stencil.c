// Spreads heat over a plate by Jacobi iteration.

enum { SIDE = 256, STEPS = 400 };
static double plates[2][SIDE][SIDE];

void init(void) {}

long run(long seed) {
    for (int y = 0; y < SIDE; y++)
        for (int x = 0; x < SIDE; x++) plates[0][y][x] = plates[1][y][x] = (x * y + seed) % 101;
    for (int step = 0; step < STEPS + seed % 40; step++) {
        double (*from)[SIDE] = plates[step % 2], (*to)[SIDE] = plates[1 - step % 2];
        for (int y = 1; y < SIDE - 1; y++)
            for (int x = 1; x < SIDE - 1; x++)
                to[y][x] = (from[y - 1][x] + from[y + 1][x] + from[y][x - 1] + from[y][x + 1]) / 4;
    }
    return 1e6 * plates[0][SIDE / 2][SIDE / 2];
}
