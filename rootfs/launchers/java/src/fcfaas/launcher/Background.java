package fcfaas.launcher;

import fcfaas.launcher.Threads.Task;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * Finishes the work that a request leaves to threads and timers.
 *
 * <p>Lambda freezes such work, and resumes it in the next request. A rewind would lose it. So the
 * timers that are due soon run, as they would if the next request came a minute later.
 */
final class Background {
    /** The longest wait for the threads to come to rest, after the request or after one timer. */
    private static final long PATIENCE_NANOS = 2_000_000_000L;
    /** No timer is run after this time, which leaves one more wait within the agent's limit. */
    private static final long TOTAL_NANOS = 6_000_000_000L;
    /** A later timer is not run. */
    private static final long SOON_NANOS = 60_000_000_000L;
    /** How often one thread is woken at its own time. After that it is woken once, at the minute's end. */
    private static final int ROUNDS = 3;
    /** How the names begin of threads whose timers only look after a pool of connections or processes. */
    private static final List<String> HOUSEKEEPERS =
            List.of("HikariPool-", "Keep-Alive-", "idle-connection", "process reaper");

    private Background() {}

    /** Waits until every other thread is waiting for something to do. */
    static void settle() {
        if (Threads.exist()) {
            idleTasks();
        }
    }

    /** Lets what is under way finish, and runs the timers that are due soon, in their order. */
    static void flush() {
        long deadline = Native.monotonicNanos() + TOTAL_NANOS;
        Map<Integer, Integer> wakings = new HashMap<>();
        long horizon = SOON_NANOS;
        for (List<Task> tasks = idleTasks(); tasks != null; tasks = idleTasks()) {
            Task next = null;
            long step = Long.MAX_VALUE;
            for (Task task : tasks) {
                int count = wakings.getOrDefault(task.id(), 0);
                long left = Native.timeLeft(task.id());
                long wait = count < ROUNDS ? Math.max(Math.min(left, horizon), 0) : horizon;
                boolean isDue = left <= horizon && count <= ROUNDS;
                if (isDue && wait < step && !Positions.startsWithAny(task.name(), HOUSEKEEPERS)) {
                    next = task;
                    step = wait;
                }
            }
            if (next == null || Native.monotonicNanos() > deadline) {
                break;
            }
            horizon -= step;
            wakings.merge(next.id(), 1, Integer::sum);
            Clocks.skip(step);
            Native.endWait(next.id());
        }
        Clocks.stopSkipping();
    }

    /** The function's threads once all are idle, or null if one works on. */
    private static List<Task> idleTasks() {
        return Threads.settle(Native.monotonicNanos() + PATIENCE_NANOS);
    }
}
