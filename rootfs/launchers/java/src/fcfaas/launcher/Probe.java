package fcfaas.launcher;

import java.util.List;
import java.util.Map;

/** The handler that {@code fcfaas setup} calls twice. It is here because the host has no compiler. */
public final class Probe {
    private int calls;

    public Map<String, Object> handle() {
        return Map.of("version", String.valueOf(Runtime.version().feature()), "calls", ++calls, "lacks", List.of());
    }
}
