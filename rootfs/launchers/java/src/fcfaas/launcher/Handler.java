package fcfaas.launcher;

import com.amazonaws.services.lambda.runtime.Context;
import com.amazonaws.services.lambda.runtime.LambdaRuntimeInternal;
import com.amazonaws.services.lambda.runtime.serialization.PojoSerializer;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.InputStream;
import java.io.OutputStream;
import java.lang.reflect.Constructor;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.nio.charset.StandardCharsets;

/** The function's handler, with the conversions of its event and its result. */
final class Handler {
    private static final String TRACE_PROPERTY = "com.amazonaws.xray.traceHeader";

    final HandlerMethod signature;
    /** Null where {@link #signature} has no type. */
    final PojoSerializer<Object> reader;
    final PojoSerializer<Object> writer;

    private final ClassLoader loader;
    private final Object instance;
    private final Class<?>[] parameters;

    /**
     * Runs the function's init.
     *
     * @param name {@code package.Class} or {@code package.Class::method}
     * @throws Throwable what init threw, or why there is no such handler
     */
    Handler(String name, ClassLoader loader) throws Throwable {
        String[] parts = name.split("::", 2);
        Class<?> type = load(parts[0], loader);
        this.loader = loader;
        signature = HandlerMethod.find(type, parts.length > 1 ? parts[1] : null);
        parameters = signature.method().getParameterTypes();
        signature.method().trySetAccessible();
        // The serializers come first, so that they are shared even if the function's init is not.
        reader = signature.input() == null ? null : Serializers.of(signature.input(), loader);
        writer = signature.output() == null ? null : Serializers.of(signature.output(), loader);
        Class.forName(parts[0], true, loader);
        instance = Modifier.isStatic(signature.method().getModifiers()) ? null : construct(type);
    }

    private static Class<?> load(String name, ClassLoader loader) throws ClassNotFoundException {
        try {
            return Class.forName(name, false, loader);
        } catch (ClassNotFoundException missing) {
            String advice = loader.getResource(name.replaceFirst("\\.[^.]*$", "").replace('.', '/') + ".class") == null
                    ? ""
                    : "; write the handler as CLASS::METHOD";
            throw new ClassNotFoundException("Class not found: " + name + advice);
        }
    }

    private static Object construct(Class<?> type) throws Throwable {
        try {
            Constructor<?> constructor = type.getConstructor();
            constructor.trySetAccessible();
            return constructor.newInstance();
        } catch (NoSuchMethodException missing) {
            throw new NoSuchMethodException("Class " + type.getName() + " has no public zero-argument constructor");
        } catch (InvocationTargetException thrown) {
            throw thrown.getCause();
        }
    }

    /** Has the JVM generate its code for calling the method. It then refuses the number of arguments. */
    void prepareCall() {
        try {
            signature.method().invoke(instance, new Object[parameters.length + 1]);
        } catch (IllegalArgumentException | ReflectiveOperationException expected) {
            // The method was not called.
        }
    }

    /** Returns the response to an event, or throws what the function threw. */
    byte[] call(byte[] event, Invocation context) throws Throwable {
        announce(context);
        ByteArrayOutputStream response = new ByteArrayOutputStream();
        boolean writes = false;
        Object[] arguments = new Object[parameters.length];
        for (int index = 0; index < arguments.length; index++) {
            if (parameters[index] == Context.class) {
                arguments[index] = context;
            } else if (parameters[index] == OutputStream.class) {
                arguments[index] = response;
                writes = true;
            } else {
                InputStream input = new ByteArrayInputStream(event);
                arguments[index] = reader == null ? input : read(input);
            }
        }
        Object result;
        try {
            result = signature.method().invoke(instance, arguments);
        } catch (InvocationTargetException thrown) {
            throw thrown.getCause();
        }
        if (writer != null) {
            write(result, response);
        } else if (!writes) {
            response.write("null".getBytes(StandardCharsets.US_ASCII));
        }
        return response.toByteArray();
    }

    private Object read(InputStream event) {
        try {
            return reader.fromJson(event);
        } catch (RuntimeException malformed) {
            throw new RuntimeException("An error occurred during JSON parsing", malformed);
        }
    }

    private void write(Object result, OutputStream response) {
        try {
            writer.toJson(result, response);
        } catch (RuntimeException unwritable) {
            throw new RuntimeException("An error occurred during JSON serialization of response", unwritable);
        }
    }

    /** Shows the request where loggers and tracers look for it. */
    private void announce(Invocation context) {
        Logger.INSTANCE.follow(context);
        String trace = context.getXrayTraceId();
        if (trace == null) {
            System.clearProperty(TRACE_PROPERTY);
        } else {
            System.setProperty(TRACE_PROPERTY, trace);
        }
        if (LambdaRuntimeInternal.getUseLog4jAppender()) {
            try {
                Class<?> log4j = Class.forName("org.apache.logging.log4j.ThreadContext", true, loader);
                Method put = log4j.getMethod("put", String.class, String.class);
                put.invoke(null, "AWSRequestId", context.getAwsRequestId());
            } catch (ReflectiveOperationException otherVersion) {
                // Its records then lack the request's id.
            }
        }
    }
}
