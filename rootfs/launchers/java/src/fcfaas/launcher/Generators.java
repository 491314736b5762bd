package fcfaas.launcher;

import java.io.InputStream;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Random;
import java.util.SplittableRandom;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicLong;

/**
 * Keeps the JDK's generators from repeating after a rewind or in a clone.
 *
 * <p>The secure ones take every byte from the kernel, and so have no state. The others are reseeded,
 * unless their owner chose the seed.
 */
final class Generators {
    /** Stands in for {@code /dev/random} and {@code /dev/urandom}. */
    static final InputStream DEVICE = new InputStream() {
        @Override
        public int read() {
            byte[] one = new byte[1];
            read(one, 0, 1);
            return one[0] & 0xff;
        }

        @Override
        public int read(byte[] bytes, int offset, int length) {
            Watch.beforeDraw("random bytes");
            Native.fillRandomly(bytes, offset, length);
            return length;
        }
    };

    private static final long RANDOM_SEED_MASK = (1L << 48) - 1;
    /** How long before the launcher's start a reading of the clock may be, and still count as one. */
    private static final long CLOCK_MARGIN_MILLIS = 60_000;
    private static final long START_MILLIS = System.currentTimeMillis() - CLOCK_MARGIN_MILLIS;

    /** The generators to reseed, and the threads whose ThreadLocalRandom is in use. */
    private static final WeakSet SEEDED_BY_SYSTEM = new WeakSet();
    /** The SHA1PRNGs that had no seed at their first use. */
    private static final WeakSet SELF_SEEDED = new WeakSet();
    /** The classes in {@code jdk.random} that are in use. */
    private static final List<Class<?>> FAMILIES = new CopyOnWriteArrayList<>();
    /** The counters from which new generators take their seeds, once their classes are initialised. */
    private static final List<AtomicLong> SEEDERS = new CopyOnWriteArrayList<>();

    private Generators() {}

    static void begin(List<Object> earlyGenerators) {
        // These calls only make the classes initialise their counters.
        ThreadLocalRandom.current();
        new SplittableRandom(0);
        SEEDED_BY_SYSTEM.add(Thread.currentThread());
        earlyGenerators.forEach(SEEDED_BY_SYSTEM::add);
        SEEDERS.add((AtomicLong) Fields.getStatic(Random.class, "seedUniquifier"));
        SEEDERS.add((AtomicLong) Fields.getStatic(ThreadLocalRandom.class, "seeder"));
        SEEDERS.add((AtomicLong) Fields.getStatic(SplittableRandom.class, "defaultGen"));
    }

    static void noteSystemSeed(Object generator) {
        SEEDED_BY_SYSTEM.add(generator);
        // A subclass may give out values without a call that can be seen.
        if (isSubclassed(generator)) {
            Watch.beforeDraw("the seed of a subclass of Random");
        }
    }

    private static boolean isSubclassed(Object generator) {
        return generator instanceof Random && generator.getClass() != Random.class;
    }

    /** A seed that is a reading of the clock is meant to differ, so it counts as the system's. */
    static void noteSeed(Object generator, long seed) {
        // In a guest that has just booted, the nanoseconds pass through seeds such as 1234567890.
        boolean isTime = seed >= START_MILLIS && seed <= System.currentTimeMillis()
                || seed != 0 && seed == Native.lastNanoTime();
        if (isTime) {
            SEEDED_BY_SYSTEM.add(generator);
        } else {
            SEEDED_BY_SYSTEM.remove(generator);
        }
    }

    /** Instances of the algorithms in {@code jdk.random} are not tracked, so their first use is a draw. */
    static void noteFamily() {
        for (StackWalker.StackFrame frame : Positions.frames()) {
            if (frame.getClassName().startsWith("jdk.random.")) {
                Watch.beforeDraw("the seed of " + frame.getDeclaringClass().getSimpleName());
                FAMILIES.add(frame.getDeclaringClass());
                return;
            }
        }
    }

    static void beforeDraw(Object generator) {
        if (Watch.judgesDraws() && (generator instanceof ThreadLocalRandom || SEEDED_BY_SYSTEM.contains(generator))) {
            Watch.beforeDraw("a random number");
        }
    }

    static void fill(byte[] bytes) {
        Watch.beforeDraw("random bytes");
        Native.fillRandomly(bytes, 0, bytes.length);
    }

    /** Fills {@code bytes} for a SHA1PRNG, unless it was seeded before its first use. */
    static boolean fillUnlessSeeded(Object generator, byte[] bytes) {
        if (Fields.get(generator.getClass(), generator, "state") == null) {
            SELF_SEEDED.add(generator);
        } else if (!SELF_SEEDED.contains(generator)) {
            return false;
        }
        fill(bytes);
        return true;
    }

    /** Gives a new seed to every generator that the system seeded, and to those yet to be made. */
    static void reseed() {
        List<Object> generators = SEEDED_BY_SYSTEM.toList();
        generators.addAll(SEEDERS);
        for (Class<?> family : FAMILIES) {
            generators.add(Fields.getStatic(family, "defaultGen"));
        }
        byte[] bytes = new byte[Long.BYTES * generators.size()];
        Native.fillRandomly(bytes, 0, bytes.length);
        ByteBuffer seeds = ByteBuffer.wrap(bytes);
        for (Object generator : generators) {
            reseed(generator, seeds.getLong());
        }
    }

    private static void reseed(Object generator, long seed) {
        if (generator instanceof AtomicLong seeder) {
            // One of the counters is multiplied at each use, and an even number would decay to zero.
            seeder.set(seed | 1);
        } else if (generator instanceof Thread) {
            Fields.setLong(Thread.class, generator, "threadLocalRandomSeed", seed);
        } else if (generator instanceof SplittableRandom) {
            Fields.setLong(SplittableRandom.class, generator, "seed", seed);
        } else if (generator instanceof Random random) {
            ((AtomicLong) Fields.get(Random.class, random, "seed")).set(seed & RANDOM_SEED_MASK);
            Fields.setBoolean(Random.class, random, "haveNextNextGaussian", false);
            if (isSubclassed(random)) {
                reseedSubclass(random, seed);
            }
        }
    }

    private static void reseedSubclass(Random generator, long seed) {
        try {
            generator.setSeed(seed);
        } catch (RuntimeException refused) {
            // One that takes no seed from outside has none of the system's either.
        }
        SEEDED_BY_SYSTEM.add(generator);
    }
}
