package fcfaas.image;

import static fcfaas.patch.Patch.afterCall;
import static fcfaas.patch.Patch.atEntry;
import static fcfaas.patch.Patch.atReturn;
import static fcfaas.patch.Patch.instead;

import fcfaas.patch.Patch;
import java.util.List;
import java.util.Map;

/** Where the classes of {@code java.base} call the launcher. A missed place fails the build. */
final class JdkPatches {
    private static final Patch DRBG = instead("generateAlgorithm(", "fillSecurely", 1);
    private static final Patch EXECUTOR_CLOCK = afterCall("nanoTime", "executorNanos");
    private static final Patch TIMER_CLOCK = afterCall("currentTimeMillis", "timerMillis");

    static final Map<String, List<Patch>> BY_CLASS = Map.ofEntries(
            of(
                    "java/util/Random",
                    atReturn("<init>()", "seededBySystem", 0),
                    atReturn("<init>(J)", "seededWith", 0, 1),
                    atReturn("setSeed(", "seededWith", 0, 1),
                    atEntry("next(", "drawing", 0)),
            of(
                    "java/util/SplittableRandom",
                    atReturn("<init>()", "seededBySystem", 0),
                    atReturn("<init>(J)", "seededWith", 0, 1),
                    atEntry("nextSeed(", "drawing", 0)),
            of(
                    "java/util/concurrent/ThreadLocalRandom",
                    atEntry("localInit(", "seedingThread"),
                    atEntry("nextSeed(", "drawing", 0)),
            of("jdk/internal/util/random/RandomSupport", atEntry("initialSeed(", "seedingFamily")),
            of("sun/security/provider/FileInputStreamPool", instead("getInputStream(", "randomDevice")),
            of("sun/security/provider/NativePRNG$RandomIO", instead("implNextBytes(", "fillSecurely", 1)),
            of("sun/security/provider/SecureRandom", instead("engineNextBytes(", "fillUnlessSeeded", 0, 1)),
            of("sun/security/provider/CtrDrbg", DRBG),
            of("sun/security/provider/HashDrbg", DRBG),
            of("sun/security/provider/HmacDrbg", DRBG),
            of("java/net/InetAddress", atEntry("getAllByName(Ljava/lang/String;)", "lookingUp", 0)),
            of(
                    "sun/nio/ch/Net",
                    atEntry("socket(Ljava/net/ProtocolFamily;Z)", "openingSocket", 1),
                    atReturn("socket(Ljava/net/ProtocolFamily;Z)", "openedSocket"),
                    atEntry("connect(Ljava/net/ProtocolFamily;Ljava/io/FileDescriptor;Ljava/net/InetAddress;I)",
                            "connecting", 2, 3)),
            of("sun/net/www/http/HttpClient", atReturn("<init>(", "madeConnectionPool", 0)),
            of(
                    "java/lang/ProcessEnvironment",
                    instead("getenv(Ljava/lang/String;)", "liveVariable", 0),
                    atReturn("getenv()", "withLiveVariables"),
                    atReturn("environment()", "addLiveVariables")),
            of("java/util/concurrent/ScheduledThreadPoolExecutor", EXECUTOR_CLOCK),
            of(
                    "java/util/concurrent/ScheduledThreadPoolExecutor$ScheduledFutureTask",
                    EXECUTOR_CLOCK,
                    atReturn("setNextRunTime(", "rescheduledTask", 0)),
            of("java/util/Timer", TIMER_CLOCK, afterCall("getTime", "timerMillis")),
            of("java/util/TimerThread", TIMER_CLOCK),
            of("java/util/TaskQueue", atEntry("rescheduleMin(", "nextTimerRun", 0, 1)));

    private JdkPatches() {}

    private static Map.Entry<String, List<Patch>> of(String name, Patch... patches) {
        return Map.entry(name, List.of(patches));
    }
}
