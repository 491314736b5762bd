package fcfaas.launcher;

import com.amazonaws.services.lambda.runtime.Context;
import com.amazonaws.services.lambda.runtime.RequestHandler;
import com.amazonaws.services.lambda.runtime.RequestStreamHandler;
import java.io.InputStream;
import java.io.OutputStream;
import java.lang.reflect.Method;
import java.lang.reflect.ParameterizedType;
import java.lang.reflect.Type;
import java.lang.reflect.TypeVariable;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.Map;

/**
 * The method that a handler's name stands for, by Lambda's rules.
 *
 * @param input the type that the event is converted to, or null if the method takes a stream or no event
 * @param output the type of the result, or null if the method returns none or writes to a stream
 */
record HandlerMethod(Method method, Type input, Type output) {
    private static final String INTERFACE_METHOD = "handleRequest";

    /** Finds the method {@code name}, or that of a handler interface if {@code name} is null. */
    static HandlerMethod find(Class<?> type, String name) throws NoSuchMethodException {
        Method method = name == null ? ofInterface(type) : named(type, name);
        Map<Type, Type> arguments = new HashMap<>();
        collectTypeArguments(type, arguments);
        Type input = null;
        boolean writes = false;
        for (Type parameter : method.getGenericParameterTypes()) {
            writes |= parameter == OutputStream.class;
            if (parameter != Context.class && parameter != OutputStream.class && parameter != InputStream.class) {
                input = resolve(parameter, arguments);
            }
        }
        Type output = writes || method.getReturnType() == void.class ? null : method.getGenericReturnType();
        return new HandlerMethod(method, input, resolve(output, arguments));
    }

    private static Method ofInterface(Class<?> type) throws NoSuchMethodException {
        if (RequestStreamHandler.class.isAssignableFrom(type)) {
            return RequestStreamHandler.class.getMethod(
                    INTERFACE_METHOD, InputStream.class, OutputStream.class, Context.class);
        }
        if (RequestHandler.class.isAssignableFrom(type)) {
            return RequestHandler.class.getMethod(INTERFACE_METHOD, Object.class, Context.class);
        }
        throw new NoSuchMethodException("Class does not implement an appropriate handler interface: " + type.getName());
    }

    /** Of several overloads, the one with most parameters wins, and then one whose last is the context. */
    private static Method named(Class<?> type, String name) throws NoSuchMethodException {
        Comparator<Method> preference = Comparator.comparingInt(Method::getParameterCount)
                .thenComparing(HandlerMethod::takesContext)
                .thenComparing(method -> !method.isBridge())
                .thenComparing(Method::toString);
        return Arrays.stream(type.getMethods())
                .filter(method -> method.getName().equals(name) && isCallable(method))
                .max(preference)
                .orElseThrow(() -> new NoSuchMethodException(
                        "No public method named " + name + " with appropriate method signature found on class "
                                + type.getName()));
    }

    private static boolean takesContext(Method method) {
        int count = method.getParameterCount();
        return count > 0 && method.getParameterTypes()[count - 1] == Context.class;
    }

    /** Whether the parameters are an event, an output stream and the context, each of them optional. */
    private static boolean isCallable(Method method) {
        Class<?>[] parameters = method.getParameterTypes();
        int count = parameters.length - (takesContext(method) ? 1 : 0);
        if (count > 0 && parameters[count - 1] == OutputStream.class) {
            count--;
        }
        return count == 0 || count == 1 && parameters[0] != Context.class;
    }

    /** Maps the type variables of all that {@code type} extends to the types that it gives them. */
    private static void collectTypeArguments(Type type, Map<Type, Type> arguments) {
        if (type instanceof ParameterizedType generic && generic.getRawType() instanceof Class<?> raw) {
            Type[] given = generic.getActualTypeArguments();
            for (int index = 0; index < given.length; index++) {
                arguments.putIfAbsent(raw.getTypeParameters()[index], resolve(given[index], arguments));
            }
            collectTypeArguments(raw, arguments);
        } else if (type instanceof Class<?> plain) {
            collectTypeArguments(plain.getGenericSuperclass(), arguments);
            for (Type implemented : plain.getGenericInterfaces()) {
                collectTypeArguments(implemented, arguments);
            }
        }
    }

    private static Type resolve(Type type, Map<Type, Type> arguments) {
        if (type instanceof ParameterizedType generic) {
            Type[] given = generic.getActualTypeArguments();
            Type[] resolved = Arrays.stream(given).map(it -> resolve(it, arguments)).toArray(Type[]::new);
            return Arrays.equals(given, resolved)
                    ? type
                    : new Generic(generic.getRawType(), generic.getOwnerType(), resolved);
        }
        return type instanceof TypeVariable<?> ? arguments.getOrDefault(type, type) : type;
    }

    private record Generic(Type getRawType, Type getOwnerType, Type[] getActualTypeArguments)
            implements ParameterizedType {}
}
