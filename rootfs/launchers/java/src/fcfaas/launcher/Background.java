package fcfaas.launcher;

import java.io.File;
import java.io.FileInputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.locks.LockSupport;

/**
 * Finishes the work that a request leaves to threads and timers.
 *
 * <p>Lambda freezes such work, and resumes it in the next request. A rewind would lose it. So the
 * timers that are due soon run, as they would if the next request came a minute later.
 */
final class Background {
    /** The most time that is spent finishing one request's background work. */
    private static final long PATIENCE_NANOS = 2_000_000_000L;
    /** A later timer is not run. */
    private static final long SOON_NANOS = 60_000_000_000L;
    /** How often one thread is woken at its own time. After that it is woken once, at the minute's end. */
    private static final int ROUNDS = 3;
    private static final long PAUSE_NANOS = 200_000;
    /** The kernel's names of threads whose timers only close idle connections or wait for a child. */
    private static final List<String> HOUSEKEEPERS = List.of("idle-connection", "Keep-Alive-Time", "process reaper");
    /** The native methods in which a thread waits for something to do, rather than for an answer. */
    private static final Set<String> WAITS = Set.of("accept", "epollWait", "epollWait0", "poll0", "wait");

    private static final ThreadGroup ALL = Thread.currentThread().getThreadGroup().getParent();
    /** The JVM's own threads, by the kernel's ids and as Java's objects. */
    private static final Set<String> JVM_TASKS = new HashSet<>(taskIds());
    private static final Set<Thread> JVM_THREADS = new HashSet<>(threads());
    /** Threads that stayed in one blocking call for all of a wait, and so count as idle there. */
    private static final Map<Thread, List<StackTraceElement>> LISTENERS = new HashMap<>();

    /** A thread of the function's, as the kernel shows it. */
    private record Task(int id, String name, boolean isRunning) {}

    private Background() {}

    /** Notes which threads are the JVM's. Call it before the function's code runs. */
    static void begin() {}

    /** Whether {@link #flush} may find something to do. */
    static boolean hasWork() {
        return ALL.activeCount() > JVM_THREADS.size();
    }

    /** Waits until every other thread is waiting for something to do. */
    static void settle() {
        if (hasWork()) {
            settle(Native.monotonicNanos() + PATIENCE_NANOS);
        }
    }

    /** Lets what is under way finish, and runs the timers that are due soon, in their order. */
    static void flush() {
        long deadline = Native.monotonicNanos() + PATIENCE_NANOS;
        Map<Integer, Integer> wakings = new HashMap<>();
        long skipped = 0;
        for (List<Task> tasks = settle(deadline); tasks != null; tasks = settle(deadline)) {
            Task next = null;
            long step = Long.MAX_VALUE;
            for (Task task : tasks) {
                int count = wakings.getOrDefault(task.id, 0);
                long left = Native.timeLeft(task.id);
                if (left <= SOON_NANOS - skipped && count <= ROUNDS && !Positions.startsWithAny(task.name, HOUSEKEEPERS)) {
                    long wait = count < ROUNDS ? Math.max(left, 0) : SOON_NANOS - skipped;
                    if (wait < step) {
                        next = task;
                        step = wait;
                    }
                }
            }
            if (next == null) {
                break;
            }
            skipped += step;
            wakings.merge(next.id, 1, Integer::sum);
            Clocks.skip(step);
            Native.endWait(next.id);
        }
        Clocks.stopSkipping();
    }

    /** Returns the function's threads once all are idle, or null at the deadline. */
    private static List<Task> settle(long deadline) {
        Map<Thread, List<StackTraceElement>> blocked = Map.of();
        // One pass can miss work that goes from a later thread to an earlier one, so two must agree.
        for (int idlePasses = 0; Native.monotonicNanos() < deadline; ) {
            List<Task> tasks = tasks();
            boolean isRunning = false;
            for (Task task : tasks) {
                isRunning |= task.isRunning;
            }
            blocked = isRunning ? Map.of() : threadsAwaitingAnswers();
            if (isRunning || !blocked.isEmpty()) {
                idlePasses = 0;
                Thread.interrupted();
                LockSupport.parkNanos(PAUSE_NANOS);
            } else if (++idlePasses == 2) {
                return tasks;
            }
        }
        LISTENERS.putAll(blocked);
        return null;
    }

    /** The threads that are blocked in I/O, which Java shows as runnable. */
    private static Map<Thread, List<StackTraceElement>> threadsAwaitingAnswers() {
        Map<Thread, List<StackTraceElement>> found = new HashMap<>();
        for (Thread thread : threads()) {
            if (!JVM_THREADS.contains(thread) && thread.getState() == Thread.State.RUNNABLE) {
                List<StackTraceElement> stack = Arrays.asList(thread.getStackTrace());
                if (!stack.isEmpty() && !WAITS.contains(stack.get(0).getMethodName()) && !stack.equals(LISTENERS.get(thread))) {
                    found.put(thread, stack);
                }
            }
        }
        return found;
    }

    private static List<Thread> threads() {
        Thread[] threads = new Thread[ALL.activeCount() + 16];
        return Arrays.asList(threads).subList(0, ALL.enumerate(threads));
    }

    private static List<String> taskIds() {
        String[] ids = new File("/proc/self/task").list();
        return ids == null ? List.of() : Arrays.asList(ids);
    }

    private static List<Task> tasks() {
        List<Task> tasks = new ArrayList<>();
        byte[] bytes = new byte[64];
        for (String id : taskIds()) {
            if (JVM_TASKS.contains(id)) {
                continue;
            }
            try (FileInputStream file = new FileInputStream("/proc/self/task/" + id + "/stat")) {
                // The line starts "ID (NAME) STATE".
                String line = new String(bytes, 0, Math.max(file.read(bytes), 0), StandardCharsets.ISO_8859_1);
                int nameEnd = line.lastIndexOf(") ");
                if (nameEnd > 0) {
                    String name = line.substring(id.length() + 2, nameEnd);
                    tasks.add(new Task(Integer.parseInt(id), name, "RDt".indexOf(line.charAt(nameEnd + 2)) >= 0));
                }
            } catch (IOException ended) {
                // A thread that has ended has no work.
            }
        }
        return tasks;
    }
}
