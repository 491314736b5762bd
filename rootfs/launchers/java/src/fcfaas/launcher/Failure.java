package fcfaas.launcher;

import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** An error in Lambda's format. */
final class Failure {
    /** Bounds a chain of causes, which may be a loop. */
    private static final int MAX_CAUSES = 16;
    private static final List<String> CALLERS = List.of(
            "fcfaas.", "jdk.internal.reflect.", "java.lang.invoke.", "java.lang.reflect.", "java.lang.Class");

    private Failure() {}

    /** Logs {@code error}, and returns it as JSON. {@code type} replaces its class's name unless it is null. */
    static byte[] report(Throwable error, String type) {
        Map<String, Object> fields = describe(error, MAX_CAUSES);
        if (type != null) {
            fields.put("errorType", type);
        }
        Logger.INSTANCE.logError(error);
        return Json.of(fields).getBytes(StandardCharsets.US_ASCII);
    }

    private static Map<String, Object> describe(Throwable error, int causes) {
        // The outermost frames are the launcher's, and tell the function's owner nothing.
        StackTraceElement[] stack = error.getStackTrace();
        int depth = stack.length;
        while (depth > 0 && Positions.startsWithAny(stack[depth - 1].getClassName(), CALLERS)) {
            depth--;
        }
        List<String> trace = new ArrayList<>();
        for (int index = 0; index < depth; index++) {
            trace.add(stack[index].toString());
        }
        Map<String, Object> fields = new LinkedHashMap<>();
        String message = error.getLocalizedMessage();
        fields.put("errorMessage", message == null ? error.getClass().getName() : message);
        fields.put("errorType", error.getClass().getName());
        fields.put("stackTrace", trace);
        if (error.getCause() != null && causes > 0) {
            fields.put("cause", describe(error.getCause(), causes - 1));
        }
        return fields;
    }
}
