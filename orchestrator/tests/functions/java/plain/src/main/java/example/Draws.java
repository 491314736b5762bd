package example;

import java.security.SecureRandom;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Random;
import java.util.SplittableRandom;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadLocalRandom;
import java.util.random.RandomGenerator;

/** Draws from every generator of the JDK. Init keeps a value from each that {@code KEEP} names. */
public class Draws {
    private final Map<String, Callable<Object>> generators = new LinkedHashMap<>();
    private final Map<String, String> kept = new LinkedHashMap<>();
    private final Random seeded = new Random(7);
    private final SecureRandom seededSecurely = SecureRandom.getInstance("SHA1PRNG");
    private int calls;

    /** A generator with a state of its own, which the constructor of {@link Random} seeds. */
    private static class Counter extends Random {
        private long state;

        @Override
        public void setSeed(long seed) {
            state = seed;
        }

        @Override
        public long nextLong() {
            return state++;
        }
    }

    public Draws() throws Exception {
        seededSecurely.setSeed(7);
        ExecutorService pool = Executors.newSingleThreadExecutor();
        pool.submit(ThreadLocalRandom::current).get();
        generators.put("uuid", () -> UUID.randomUUID());
        generators.put("math", () -> Math.random());
        generators.put("random", new Random()::nextLong);
        generators.put("gaussian", new Random()::nextGaussian);
        generators.put("clock", new Random(System.currentTimeMillis())::nextLong);
        generators.put("nanos", new Random(System.nanoTime())::nextLong);
        generators.put("splittable", new SplittableRandom()::nextLong);
        generators.put("new-splittable", () -> new SplittableRandom().nextLong());
        generators.put("local", ThreadLocalRandom.current()::nextLong);
        Callable<Long> local = () -> ThreadLocalRandom.current().nextLong();
        generators.put("pooled", () -> pool.submit(local).get());
        generators.put("new-thread", () -> Executors.newSingleThreadExecutor().submit(local).get());
        generators.put("default", () -> RandomGenerator.getDefault().nextLong());
        for (String algorithm : new String[] {"NativePRNG", "DRBG", "SHA1PRNG"}) {
            generators.put(algorithm, SecureRandom.getInstance(algorithm)::nextLong);
        }
        String keep = System.getenv().getOrDefault("KEEP", "");
        if (keep.equals("subclass")) {
            generators.put("random", new Counter()::nextLong);
            kept.put(keep, generators.get("random").call().toString());
        }
        for (String name : generators.keySet()) {
            if (keep.equals("all") || keep.equals(name)) {
                kept.put(name, generators.get(name).call().toString());
            }
        }
    }

    public Map<String, Object> handle() throws Exception {
        Map<String, String> drawn = new LinkedHashMap<>();
        for (String name : generators.keySet()) {
            drawn.put(name, generators.get(name).call().toString());
        }
        String fixed = seeded.nextLong() + " " + seededSecurely.nextLong();
        return Map.of("calls", ++calls, "drawn", drawn, "kept", kept, "seeded", fixed);
    }
}
