package fcfaas.launcher;

import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** The variables that the agent sets for the launcher, and those with the role's keys. */
final class Environment {
    private static final String ORDER = "_FCFAAS_LAUNCH";
    private static final String PRELOAD = " /var/runtime/fcfaas_java.so";
    private static final String EXPIRATION = "AWS_CREDENTIAL_EXPIRATION";
    private static final List<String> KEYS = List.of("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN");

    private static boolean hasRoleKeys;
    private static volatile boolean holdsKeys;

    /**
     * How init is to run.
     *
     * @param stopPoint where to stop and wait to be restored, or null
     */
    record Order(boolean isShared, String stopPoint) {}

    private Environment() {}

    /** Removes the launcher's variables, and returns what they say. */
    static Order takeOrder() {
        String[] words = Native.variable(ORDER).split(" ", 3);
        String preloads = Native.variable("LD_PRELOAD");
        Native.setVariable(ORDER, "");
        Native.setVariable("LD_PRELOAD", preloads == null ? "" : preloads.replace(PRELOAD, ""));
        // The JDK copies the variables now, before the keys are among them.
        boolean hasOwnKeys = System.getenv(KEYS.get(0)) != null;
        Native.openStatus(Integer.parseInt(words[0]));
        hasRoleKeys = !hasOwnKeys && Native.variable(KEYS.get(0)) != null;
        return new Order(!words[1].equals("unshared"), words.length > 2 ? words[2] : null);
    }

    /** Whether the function has read the role's keys, and so may have a copy that will expire. */
    static boolean holdsKeys() {
        return holdsKeys;
    }

    /** The present value of one of the role's variables, or null for any other. */
    static String liveVariable(String name) {
        if (!hasRoleKeys || name == null || !(KEYS.contains(name) || name.equals(EXPIRATION))) {
            return null;
        }
        holdsKeys |= !name.equals(EXPIRATION);
        return Native.variable(name);
    }

    static Map<String, String> withLiveVariables(Map<String, String> variables) {
        return hasRoleKeys ? Collections.unmodifiableMap(addLiveVariables(new HashMap<>(variables))) : variables;
    }

    static Map<String, String> addLiveVariables(Map<String, String> variables) {
        for (String name : KEYS) {
            String value = liveVariable(name);
            if (value != null) {
                variables.put(name, value);
            }
        }
        return variables;
    }
}
