package jdk.internal.misc;

import java.io.FileDescriptor;
import java.io.InputStream;
import java.net.InetAddress;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/**
 * The calls that the image's build adds to the JDK's classes.
 *
 * <p>These defaults leave the JDK as it was, so a JVM that a function starts is an ordinary one.
 * The launcher installs a subclass.
 */
public class LauncherHooks {
    private static final int MAX_EARLY_GENERATORS = 256;

    /** The hooks that the JDK calls. */
    public static volatile LauncherHooks current = new LauncherHooks();

    private final List<Object> earlyGenerators = new ArrayList<>();
    private volatile boolean hasEarlyDraw;

    /** The generators that were seeded before the launcher started, as by a Java agent. */
    public final synchronized List<Object> earlyGenerators() {
        return new ArrayList<>(earlyGenerators);
    }

    /** Whether a random value may have been kept before the launcher started. */
    public final boolean hasEarlyDraw() {
        return hasEarlyDraw;
    }

    /** The system has seeded {@code generator}. A thread stands for its ThreadLocalRandom. */
    public void seededBySystem(Object generator) {
        synchronized (this) {
            if (earlyGenerators.size() < MAX_EARLY_GENERATORS) {
                earlyGenerators.add(generator);
            } else {
                hasEarlyDraw = true;
            }
        }
    }

    /** The caller has given {@code generator} a seed. */
    public void seededWith(Object generator, long seed) {}

    /** The calling thread's ThreadLocalRandom is being seeded. */
    public final void seedingThread() {
        seededBySystem(Thread.currentThread());
    }

    /** A family of generators is taking the seed from which all its default seeds follow. */
    public void seedingFamily() {}

    /** A value is about to be taken from {@code generator}. */
    public void drawing(Object generator) {
        hasEarlyDraw = true;
    }

    /** Returns a stream to read in place of a random device, or null. */
    public InputStream randomDevice() {
        return null;
    }

    /** Fills {@code bytes} in place of a secure generator, or returns false. */
    public boolean fillSecurely(byte[] bytes) {
        return false;
    }

    /** As {@link #fillSecurely}, for a SHA1PRNG, which must keep to a seed of its owner's. */
    public boolean fillUnlessSeeded(Object generator, byte[] bytes) {
        return false;
    }

    /** A host name is about to be looked up. */
    public void lookingUp(String host) {}

    /** A socket is about to be opened. */
    public void openingSocket(boolean isStream) {}

    /** Returns {@code socket}, which has just been opened. */
    public FileDescriptor openedSocket(FileDescriptor socket) {
        return socket;
    }

    /** A socket is about to connect. */
    public void connecting(InetAddress address, int port) {}

    /** An object that keeps idle HTTP connections has been made. */
    public void madeConnectionPool(Object pool) {}

    /** Returns the present value of a variable that can change, or null for any other. */
    public String liveVariable(String name) {
        return null;
    }

    /** Returns the read-only {@code variables} with those that can change. */
    public Map<String, String> withLiveVariables(Map<String, String> variables) {
        return variables;
    }

    /** Returns {@code variables}, after adding those that can change. */
    public Map<String, String> addLiveVariables(Map<String, String> variables) {
        return variables;
    }

    /** Returns a scheduled executor's time, given that of {@link System#nanoTime}. */
    public long executorNanos(long nanos) {
        return nanos;
    }

    /** Returns a timer's time, given one of {@link System#currentTimeMillis}. */
    public long timerMillis(long millis) {
        return millis;
    }

    /** An executor's periodic task has been given the time of its next run. */
    public void rescheduledTask(Object task) {}

    /** Returns the time of the next run of the first task in a timer's queue. */
    public long nextTimerRun(Object queue, long planned) {
        return planned;
    }
}
