package fcfaas.launcher;

import java.net.InetAddress;
import java.util.Collection;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import sun.net.www.http.HttpClient;

/** Closes idle connections that their clients reopen automatically. */
final class Connections {
    private static final String APACHE_4 = "org.apache.http.impl.conn.PoolingHttpClientConnectionManager";
    private static final String APACHE_5 = "org.apache.hc.client5.http.impl.io.PoolingHttpClientConnectionManager";
    private static final String OKHTTP = "okhttp3.ConnectionPool";
    /** The libraries' classes whose instances are noted as they are made. */
    static final Set<String> POOL_CLASSES = Set.of(APACHE_4, APACHE_5, OKHTTP);

    private static final WeakSet POOLS = new WeakSet();

    private Connections() {}

    static void notePool(Object pool) {
        if (Watch.isOn()) {
            POOLS.add(pool);
        }
    }

    /** Closes idle HTTP connections, which carry no session, and forgets the hosts' addresses. */
    static void closeIdle() {
        for (Object pool : POOLS.toList()) {
            try {
                closeIdle(pool);
            } catch (ReflectiveOperationException | LinkageError unknownVersion) {
                // The connection stays open, so the agent shares init only up to it.
            }
        }
        if (Fields.getStatic(InetAddress.class, "cache") instanceof Map<?, ?> addresses
                && Fields.getStatic(InetAddress.class, "expirySet") instanceof Collection<?> expiries) {
            expiries.clear();
            addresses.clear();
        }
    }

    private static void closeIdle(Object pool) throws ReflectiveOperationException {
        if (pool instanceof HttpClient connection) {
            // This closes any one idle connection to the same server, and each is among the pools.
            connection.closeIdleConnection();
            return;
        }
        Class<?> type = pool.getClass();
        while (!POOL_CLASSES.contains(type.getName())) {
            type = type.getSuperclass();
        }
        switch (type.getName()) {
            case APACHE_4 -> type.getMethod("closeIdleConnections", long.class, TimeUnit.class)
                    .invoke(pool, 0L, TimeUnit.MILLISECONDS);
            case APACHE_5 -> {
                Class<?> time = Class.forName("org.apache.hc.core5.util.TimeValue", true, type.getClassLoader());
                type.getMethod("closeIdle", time).invoke(pool, time.getField("ZERO_MILLISECONDS").get(null));
            }
            default -> type.getMethod("evictAll").invoke(pool);
        }
    }
}
