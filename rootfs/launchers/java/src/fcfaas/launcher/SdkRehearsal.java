package fcfaas.launcher;

import java.io.IOException;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.net.URI;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Makes the AWS SDK calls that the function names, from throwaway clients to a {@link Stub}.
 *
 * <p>Only a service of which init has made a synchronous client is rehearsed. The SDK has then read
 * its settings, so the rehearsal cannot fix them too early.
 */
final class SdkRehearsal {
    private static final int MAX_OPERATIONS = 16;
    private static final int ROUNDS = 20;
    private static final Pattern REQUEST = Pattern.compile("(.*)\\.model\\.(\\w+)Request");
    private static final Pattern DEFAULT_CLIENT = Pattern.compile("(.*)\\.Default(\\w+(?<!Async)Client)");
    /** The members without which the SDK would not send a request. */
    private static final List<String> PATH_MEMBERS = List.of("bucket", "key", "functionName");
    private static final String NAME = "rehearsal";

    private final FunctionLoader loader;
    private final List<String> requestClasses;

    SdkRehearsal(FunctionLoader loader, List<String> requestClasses) {
        this.loader = loader;
        this.requestClasses = requestClasses;
    }

    /** Returns why a client was left out, or null. */
    String run(long deadline) {
        String omission = null;
        for (String name : loader.sdkClients()) {
            Matcher client = DEFAULT_CLIENT.matcher(name);
            if (!client.matches()) {
                continue;
            }
            String observer = observerOf(client.group(1));
            if (observer != null) {
                omission = observer + " would see the rehearsal of the AWS SDK";
                continue;
            }
            try (Stub stub = new Stub()) {
                rehearse(client.group(1), client.group(2), stub.address(), deadline);
            } catch (IOException | ReflectiveOperationException | LinkageError failed) {
                Throwable cause = failed.getCause() == null ? failed : failed.getCause();
                omission = "making a client of the AWS SDK failed with " + cause;
            }
        }
        return omission;
    }

    /** Names something that takes part in every client's calls, or returns null. */
    private String observerOf(String service) {
        for (String folder : List.of(Positions.AWS_SDK + "global.handlers", service)) {
            if (loader.getResource(folder.replace('.', '/') + "/execution.interceptors") != null) {
                return "an interceptor";
            }
        }
        boolean hasProxy = System.getProperty("http.proxyHost") != null
                || System.getenv("HTTP_PROXY") != null
                || System.getenv("http_proxy") != null;
        return hasProxy ? "a proxy" : null;
    }

    private void rehearse(String service, String clientName, URI stub, long deadline)
            throws ReflectiveOperationException {
        Class<?> type = loader.loadClass(service + "." + clientName);
        Object builder = type.getMethod("builder").invoke(null);
        Object keys = create("auth.credentials.AwsSessionCredentials", "create", NAME, NAME, NAME);
        call(builder, "credentialsProvider", create("auth.credentials.StaticCredentialsProvider", "create", keys));
        call(builder, "region", create("regions.Region", "of", "us-east-1"));
        call(builder, "endpointOverride", stub);
        Object client = call(builder, "build");
        try {
            List<Matcher> operations = requestClasses.stream()
                    .map(REQUEST::matcher)
                    .filter(request -> request.matches() && request.group(1).equals(service))
                    .limit(MAX_OPERATIONS)
                    .toList();
            for (Matcher operation : operations) {
                String name = operation.group(2);
                String method = Character.toLowerCase(name.charAt(0)) + name.substring(1);
                rehearseOperation(client, method, operation.group(), deadline);
            }
        } finally {
            call(client, "close");
        }
    }

    private void rehearseOperation(Object client, String operation, String requestClass, long deadline) {
        try {
            Object request = loader.loadClass(requestClass).getMethod("builder").invoke(null);
            for (String member : PATH_MEMBERS) {
                if (find(request.getClass(), member, NAME) != null) {
                    call(request, member, NAME);
                }
            }
            Object built = call(request, "build");
            for (int round = 0; round < ROUNDS && Native.monotonicNanos() < deadline; round++) {
                if (find(client.getClass(), operation, built) == null) {
                    call(client, operation, built, create("core.sync.RequestBody", "fromString", NAME));
                } else if (call(client, operation, built) instanceof AutoCloseable stream) {
                    stream.close();
                }
            }
        } catch (Exception refused) {
            // The SDK may refuse the empty request or the stub's answer, by when most of its code has run.
        }
    }

    private Object create(String className, String factory, Object... arguments) throws ReflectiveOperationException {
        return invoke(loader.loadClass(Positions.AWS_SDK + className), null, factory, arguments);
    }

    private static Object call(Object target, String name, Object... arguments) throws ReflectiveOperationException {
        return invoke(target.getClass(), target, name, arguments);
    }

    private static Object invoke(Class<?> type, Object target, String name, Object... arguments)
            throws NoSuchMethodException, IllegalAccessException, InvocationTargetException {
        Method method = find(type, name, arguments);
        if (method == null) {
            throw new NoSuchMethodException(type.getSimpleName() + "." + name);
        }
        method.setAccessible(true);
        return method.invoke(target, arguments);
    }

    private static Method find(Class<?> type, String name, Object... arguments) {
        for (Method method : type.getMethods()) {
            Class<?>[] parameters = method.getParameterTypes();
            boolean fits = method.getName().equals(name) && parameters.length == arguments.length;
            for (int index = 0; fits && index < parameters.length; index++) {
                fits = parameters[index].isInstance(arguments[index]);
            }
            if (fits) {
                return method;
            }
        }
        return null;
    }
}
