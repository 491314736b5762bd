package fcfaas.launcher;

import com.amazonaws.services.lambda.runtime.serialization.PojoSerializer;
import com.amazonaws.services.lambda.runtime.serialization.events.LambdaEventSerializers;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.lang.reflect.Type;
import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;

/**
 * Does before the checkpoint what every request would otherwise do first: load, link and compile.
 *
 * <p>It runs none of the function's own code, and nothing leaves the sandbox.
 */
final class Rehearsal {
    /** Nothing new is started after this time, which is half of the agent's limit. */
    private static final long PATIENCE_NANOS = 30_000_000_000L;
    /** Enough calls for the JVM to compile a method, and to stop reflecting through native code. */
    private static final int ROUNDS = 300;
    private static final byte[] SAMPLE =
            "{\"text\":\"é\\n\",\"number\":1,\"list\":[1.5,true,null,{}],\"map\":{\"a\":\"b\"}}"
                    .getBytes(StandardCharsets.UTF_8);
    private static final String SAMPLE_HEAD = "\r\nLambda-Runtime-Deadline-Ms: 0\r\n";

    private final FunctionLoader loader;
    private final String handlerClass;
    /** Null until init has ended. */
    private Handler handler;
    private String omission;

    /** A type of the launcher's own, so that converting it runs no constructor of the function's. */
    public record Sample(String text, int number, List<Object> list, Map<String, String> map) {}

    Rehearsal(FunctionLoader loader, String handlerName) {
        this.loader = loader;
        this.handlerClass = handlerName.split("::")[0];
    }

    void include(Handler handler) {
        this.handler = handler;
    }

    /** Why a library was left out, or null. */
    String omission() {
        return omission;
    }

    void run() {
        long deadline = Native.monotonicNanos() + PATIENCE_NANOS;
        rehearseLauncher();
        rehearseConversions();
        if (handler != null) {
            handler.prepareCall();
        }
        // Where init has stopped, the code that is about to go on is on the stack.
        List<String> roots = new ArrayList<>(List.of(handlerClass));
        Positions.frames().forEach(frame -> roots.add(frame.getClassName()));
        ClassPreloader preloader = new ClassPreloader(loader, roots);
        omission = new SdkRehearsal(loader, preloader.requestClasses()).run(deadline);
        preloader.run(deadline);
        if (loader.hasLoaded("org.postgresql.Driver")) {
            rehearseLogin();
        }
    }

    private static void rehearseLauncher() {
        Invocation invocation = new Invocation(new Agent.Order(SAMPLE_HEAD, SAMPLE));
        for (int round = 0; round < ROUNDS; round++) {
            invocation.getRemainingTimeInMillis();
            invocation.getAwsRequestId();
            Generators.reseed();
        }
    }

    private void rehearseConversions() {
        if (loader.getResource("META-INF/services/com.amazonaws.services.lambda.runtime.CustomPojoSerializer") != null
                || handler != null && handler.reader == null && handler.writer == null) {
            return;
        }
        for (Type type : List.of(Object.class, Map.class, Sample.class)) {
            PojoSerializer<Object> serializer = Serializers.of(type, loader);
            convert(serializer, SAMPLE, ROUNDS);
        }
        if (handler != null) {
            rehearseEvent(handler.signature.input(), handler.reader);
            rehearseEvent(handler.signature.output(), handler.writer);
        }
    }

    /** Only Lambda's own types of events are known to have constructors that do nothing. */
    private static void rehearseEvent(Type type, PojoSerializer<Object> serializer) {
        if (type instanceof Class<?> named && LambdaEventSerializers.isLambdaSupportedEvent(named.getName())) {
            try {
                convert(serializer, "{\"Records\":[{}]}".getBytes(StandardCharsets.US_ASCII), 1);
            } catch (RuntimeException incomplete) {
                // Some types need fields that the sample lacks. Their classes are loaded all the same.
            }
        }
    }

    private static void convert(PojoSerializer<Object> serializer, byte[] json, int rounds) {
        for (int round = 0; round < rounds; round++) {
            serializer.toJson(serializer.fromJson(new ByteArrayInputStream(json)), new ByteArrayOutputStream());
        }
    }

    /** A SCRAM login hashes its password thousands of times, which is slow until it is compiled. */
    private static void rehearseLogin() {
        try {
            Mac hmac = Mac.getInstance("HmacSHA256");
            hmac.init(new SecretKeySpec(SAMPLE, "HmacSHA256"));
            for (int round = 0; round < 10 * ROUNDS; round++) {
                hmac.doFinal(SAMPLE);
            }
        } catch (GeneralSecurityException absent) {
            // The function has replaced the JDK's providers.
        }
    }
}
