package fcfaas.launcher;

import java.util.TimerTask;
import java.util.function.LongSupplier;

/**
 * Hides the checkpoint's age from the code that it would mislead.
 *
 * <p>The clocks of the JDK's schedulers stand still at the checkpoint, or every request would find
 * init's timers overdue, and run all that they had missed. {@link System#nanoTime} stands still only
 * for an init that is stopped midway, which may be timing a connection. It catches up at the end of
 * init, so that caches expire when they should.
 */
final class Clocks {
    private static final long NANOS_PER_MILLI = 1_000_000;
    private static final Clock EXECUTORS = new Clock(Native::monotonicNanos);
    private static final Clock TIMERS = new Clock(System::currentTimeMillis);

    /** Whether time is being skipped, during which periodic tasks do not make up for missed runs. */
    private static volatile boolean isSkipping;

    private Clocks() {}

    static void begin() {
        // The first call links the method, which may read the clock for other reasons.
        System.nanoTime();
        Native.findNanoTime();
        System.nanoTime();
    }

    /** Stops the schedulers' clocks. Call it just before a checkpoint may be taken. */
    static void hold() {
        EXECUTORS.hold();
        TIMERS.hold();
    }

    static void release() {
        EXECUTORS.release();
        TIMERS.release();
    }

    /** Moves all but the wall clock on, until {@link #stopSkipping}. */
    static void skip(long nanos) {
        isSkipping = true;
        Native.skipTime(nanos);
        EXECUTORS.skip(nanos);
        TIMERS.skip(nanos / NANOS_PER_MILLI + 1);
    }

    static void stopSkipping() {
        isSkipping = false;
    }

    static long executorNanos() {
        return EXECUTORS.convert(Native.monotonicNanos());
    }

    static long timerMillis(long wallMillis) {
        return TIMERS.convert(wallMillis);
    }

    /** Puts off an executor's periodic task, if skipped time has made its next run overdue. */
    static void dropMissedRuns(Object task) {
        Class<?> type = task.getClass();
        if (isSkipping && Fields.getLong(type, task, "time") - executorNanos() <= 0) {
            Fields.setLong(type, task, "time", executorNanos() + Math.abs(Fields.getLong(type, task, "period")));
        }
    }

    /** As {@link #dropMissedRuns}, for the first task in a timer's queue. Returns its next time. */
    static long nextTimerRun(Object queue, long planned) {
        long now = timerMillis(System.currentTimeMillis());
        if (!isSkipping || planned > now) {
            return planned;
        }
        TimerTask first = ((TimerTask[]) Fields.get(queue.getClass(), queue, "queue"))[1];
        return now + Math.abs(Fields.getLong(TimerTask.class, first, "period"));
    }

    /** A clock that lags behind its source. Only the main thread changes it. */
    private static final class Clock {
        private final LongSupplier source;
        private volatile Setting setting = new Setting(0, false, 0);

        private record Setting(long lag, boolean isHeld, long heldSince) {}

        Clock(LongSupplier source) {
            this.source = source;
        }

        long convert(long reading) {
            Setting now = setting;
            return reading - now.lag - (now.isHeld ? source.getAsLong() - now.heldSince : 0);
        }

        void hold() {
            setting = new Setting(setting.lag, true, source.getAsLong());
        }

        void release() {
            setting = new Setting(-convert(0), false, 0);
        }

        void skip(long time) {
            setting = new Setting(setting.lag - time, false, 0);
        }
    }
}
