package fcfaas.launcher;

import com.amazonaws.services.lambda.runtime.LambdaLogger;
import com.amazonaws.services.lambda.runtime.LambdaRuntime;
import com.amazonaws.services.lambda.runtime.logging.LogLevel;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.lang.reflect.Field;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.LinkedHashMap;
import java.util.Map;

/** The logger of the handler's context, and of Lambda's appender for Log4j. */
final class Logger implements LambdaLogger {
    static final Logger INSTANCE = new Logger();

    /** Not {@link System#out}, which a function may point at this logger. */
    private final FileOutputStream output = new FileOutputStream(FileDescriptor.out);
    private final boolean isJson = "JSON".equals(System.getenv("AWS_LAMBDA_LOG_FORMAT"));
    private final LogLevel lowest = lowestLevel();
    private volatile Invocation invocation;

    private Logger() {}

    /** Makes this the logger that {@link LambdaRuntime#getLogger} returns. */
    static void install() throws ReflectiveOperationException {
        Field logger = LambdaRuntime.class.getDeclaredField("logger");
        logger.setAccessible(true);
        logger.set(null, INSTANCE);
    }

    private static LogLevel lowestLevel() {
        for (LogLevel level : LogLevel.values()) {
            if (level.name().equalsIgnoreCase(System.getenv("AWS_LAMBDA_LOG_LEVEL"))) {
                return level;
            }
        }
        return LogLevel.UNDEFINED;
    }

    /** Sets the request that later records belong to. */
    void follow(Invocation invocation) {
        this.invocation = invocation;
    }

    void logError(Throwable error) {
        StringWriter trace = new StringWriter();
        error.printStackTrace(new PrintWriter(trace));
        log(trace.toString(), LogLevel.ERROR);
    }

    @Override
    public void log(String message) {
        log(message, LogLevel.UNDEFINED);
    }

    @Override
    public void log(byte[] message) {
        log(message, LogLevel.UNDEFINED);
    }

    @Override
    public void log(String message, LogLevel level) {
        if (passes(level)) {
            write(isJson ? record(message, level) : String.valueOf(message));
        }
    }

    /** Bytes are already formatted, as by a layout of Log4j's. */
    @Override
    public void log(byte[] message, LogLevel level) {
        if (passes(level)) {
            write(message == null ? "null" : new String(message, StandardCharsets.UTF_8));
        }
    }

    private boolean passes(LogLevel level) {
        return !isJson || level == null || level == LogLevel.UNDEFINED || level.compareTo(lowest) >= 0;
    }

    private String record(String message, LogLevel level) {
        Map<String, Object> fields = new LinkedHashMap<>();
        fields.put("timestamp", Instant.now().truncatedTo(ChronoUnit.MILLIS).toString());
        fields.put("message", message);
        fields.put("level", String.valueOf(level));
        Invocation request = invocation;
        if (request != null) {
            fields.put("AWSRequestId", request.getAwsRequestId());
            if (request.getTenantId() != null) {
                fields.put("tenantId", request.getTenantId());
            }
        }
        return Json.of(fields);
    }

    private synchronized void write(String record) {
        try {
            output.write((record.endsWith("\n") ? record : record + "\n").getBytes(StandardCharsets.UTF_8));
        } catch (IOException closed) {
            // The function has closed its output, so there is nowhere to say so.
        }
    }
}
