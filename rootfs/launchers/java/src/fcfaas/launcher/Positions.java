package fcfaas.launcher;

import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * Names the points at which init can stop for a checkpoint, and stops it at one.
 *
 * <p>Only the main thread stops. A point is an action of that thread and its count, such as its
 * second look-up of a host. Another thread's actions belong to the point at which it was made.
 */
final class Positions {
    /** The point before the handler's class is loaded. The agent knows it too. */
    static final Position START = new Position(0, "start");
    static final String AWS_SDK = "software.amazon.awssdk.";

    private static final List<String> AWS_SDKS = List.of(AWS_SDK, "com.amazonaws.http.");
    private static final StackWalker STACK = StackWalker.getInstance(StackWalker.Option.RETAIN_CLASS_REFERENCE);
    private static final Thread MAIN = Thread.currentThread();
    private static final Map<String, Integer> COUNTS = new HashMap<>();
    /** The point at which each thread was made. A thread that inherits nothing counts from the start. */
    private static final ThreadLocal<Position> ORIGIN = new InheritableThreadLocal<>() {
        @Override
        protected Position initialValue() {
            return START;
        }

        @Override
        protected Position childValue(Position parent) {
            return isCounting ? pass("thread") : parent;
        }
    };

    private static volatile boolean isCounting;
    private static int passed;
    private static Position outsideSdk = START;
    private static String stopPoint;
    private static Runnable stop;

    /** A point, and its order among the others. */
    record Position(int order, String point) {}

    private Positions() {}

    /** Starts to count. {@code stop} is run at {@code stopPoint}, if that is not null. */
    static void begin(String stopPoint, Runnable stop) {
        Positions.stopPoint = stopPoint;
        Positions.stop = stop;
        ORIGIN.set(START);
        isCounting = true;
        stopIfAt(START.point);
    }

    /** Stops counting, since nothing later can be a point. */
    static void end() {
        isCounting = false;
    }

    /** Call it just before an action. Returns the latest point that is safe to repeat it from. */
    static Position pass(String action) {
        if (!isMainThread()) {
            return ORIGIN.get();
        }
        if (!isCounting) {
            return START;
        }
        // A call that is under way has its signature and its idempotency token, which must be new.
        if (isInSdk()) {
            return outsideSdk;
        }
        Position here = new Position(++passed, action + " " + COUNTS.merge(action, 1, Integer::sum));
        outsideSdk = here;
        stopIfAt(here.point);
        return here;
    }

    /** Call it before a class is loaded. The SDK's classes give the last points before its calls. */
    static void passClass(String name) {
        if (isCounting && isMainThread() && startsWithAny(name, AWS_SDKS) && !isDefiningClass()) {
            pass("class");
        }
    }

    /** The calling thread's frames, innermost first, without the launcher's. */
    static List<StackWalker.StackFrame> frames() {
        return STACK.walk(all -> all.filter(frame -> !frame.getClassName().startsWith("fcfaas.")).toList());
    }

    /** The file and line of the innermost frame in the handler's package, or else of the outermost in any. */
    static String place(List<StackWalker.StackFrame> frames) {
        List<StackWalker.StackFrame> own = frames.stream().filter(frame -> !isJdks(frame)).toList();
        if (own.isEmpty()) {
            return null;
        }
        String outermost = own.get(own.size() - 1).getDeclaringClass().getPackageName();
        StackWalker.StackFrame frame = own.stream()
                .filter(it -> it.getDeclaringClass().getPackageName().equals(outermost))
                .findFirst()
                .orElseThrow();
        return frame.getFileName() == null ? frame.getClassName() : frame.getFileName() + ":" + frame.getLineNumber();
    }

    static boolean isMainThread() {
        return Thread.currentThread() == MAIN;
    }

    static boolean isJdks(StackWalker.StackFrame frame) {
        return frame.getDeclaringClass().getModule().getLayer() == ModuleLayer.boot();
    }

    static boolean startsWithAny(String name, List<String> prefixes) {
        for (String prefix : prefixes) {
            if (name.startsWith(prefix)) {
                return true;
            }
        }
        return false;
    }

    /** Whether a subclass is half defined, which a rehearsal could then define a second time. */
    private static boolean isDefiningClass() {
        return STACK.walk(all -> all.anyMatch(frame -> frame.getMethodName().startsWith("defineClass")));
    }

    private static boolean isInSdk() {
        return STACK.walk(all -> all.anyMatch(frame -> startsWithAny(frame.getClassName(), AWS_SDKS)));
    }

    private static void stopIfAt(String point) {
        if (point.equals(stopPoint)) {
            isCounting = false;
            stop.run();
        }
    }
}
