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

/** Tells when the function's threads have nothing left to do. */
final class Threads {
    private static final long PAUSE_NANOS = 200_000;
    /** A thread in one blocking call for this long counts as idle, unless it is in one of the {@link #CLIENTS}. */
    private static final long STILL_NANOS = 250_000_000;
    /** Prefixes of the classes in which a blocked thread awaits an answer. */
    private static final List<String> CLIENTS = List.of(
            "com.mysql.", "java.net.InetAddress", "okhttp3.internal.http1.", "org.apache.hc.", "org.apache.http.",
            "org.mariadb.", "org.postgresql.", "sun.net.www.");
    /** The native methods in which an event loop waits. */
    private static final Set<String> SELECTS = Set.of("epollWait", "epollWait0", "wait");

    private static final ThreadGroup ALL = Thread.currentThread().getThreadGroup().getParent();
    /** The JVM's own threads, by the kernel's ids and as Java's objects. */
    private static Set<String> jvmTasks;
    private static Set<Thread> jvmThreads;
    /** The threads that are blocked in I/O, which Java shows as runnable. */
    private static Map<Thread, Blocked> blocked = Map.of();

    /** A thread of the function's, as the kernel shows it. */
    record Task(int id, String name, boolean isRunning) {}

    private record Blocked(List<StackTraceElement> stack, long since) {}

    private Threads() {}

    /** Notes which threads are the JVM's. Call it before the function's code runs. */
    static void begin() {
        jvmTasks = new HashSet<>(taskIds());
        jvmThreads = new HashSet<>(threads());
    }

    /** Whether the function has a thread of its own. */
    static boolean exist() {
        return ALL.activeCount() > jvmThreads.size();
    }

    /** Returns the function's threads once all are idle, or null at the deadline. */
    static List<Task> settle(long deadline) {
        // One pass can miss work that goes from a later thread to an earlier one, so two must agree.
        for (int idlePasses = 0; Native.monotonicNanos() < deadline; ) {
            List<Task> tasks = tasks();
            boolean isRunning = false;
            for (Task task : tasks) {
                isRunning |= task.isRunning;
            }
            if (isRunning || isAnswerAwaited()) {
                idlePasses = 0;
                // An interrupt that the handler left would end every pause at once.
                Thread.interrupted();
                LockSupport.parkNanos(PAUSE_NANOS);
            } else if (++idlePasses == 2) {
                return tasks;
            }
        }
        return null;
    }

    private static boolean isAnswerAwaited() {
        Map<Thread, Blocked> earlier = blocked;
        blocked = new HashMap<>();
        long now = Native.monotonicNanos();
        boolean isAwaited = false;
        for (Thread thread : threads()) {
            if (jvmThreads.contains(thread) || thread.getState() != Thread.State.RUNNABLE) {
                continue;
            }
            List<StackTraceElement> stack = Arrays.asList(thread.getStackTrace());
            if (stack.isEmpty() || stack.get(0).getMethodName().equals("accept")) {
                continue;
            }
            Blocked before = earlier.get(thread);
            Blocked current = before != null && before.stack.equals(stack) ? before : new Blocked(stack, now);
            blocked.put(thread, current);
            isAwaited |= SELECTS.contains(stack.get(0).getMethodName())
                    ? Sockets.isAnswerDue()
                    : now - current.since < STILL_NANOS || isInClient(stack);
        }
        return isAwaited;
    }

    private static boolean isInClient(List<StackTraceElement> stack) {
        for (StackTraceElement frame : stack) {
            if (Positions.startsWithAny(frame.getClassName(), CLIENTS)) {
                return true;
            }
        }
        return false;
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
            if (jvmTasks.contains(id)) {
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
