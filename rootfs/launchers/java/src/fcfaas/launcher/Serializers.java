package fcfaas.launcher;

import com.amazonaws.services.lambda.runtime.CustomPojoSerializer;
import com.amazonaws.services.lambda.runtime.serialization.PojoSerializer;
import com.amazonaws.services.lambda.runtime.serialization.events.LambdaEventSerializers;
import com.amazonaws.services.lambda.runtime.serialization.factories.JacksonFactory;
import java.io.InputStream;
import java.io.OutputStream;
import java.lang.reflect.Type;
import java.util.ServiceLoader;

/** Chooses how an event or a result is converted: by the function's own serializer, or by Lambda's. */
final class Serializers {
    private Serializers() {}

    @SuppressWarnings("unchecked")
    static PojoSerializer<Object> of(Type type, ClassLoader loader) {
        CustomPojoSerializer custom = ServiceLoader.load(CustomPojoSerializer.class, loader).findFirst().orElse(null);
        if (custom != null) {
            return new Custom(custom, type);
        }
        if (type instanceof Class<?> named && LambdaEventSerializers.isLambdaSupportedEvent(named.getName())) {
            return (PojoSerializer<Object>) LambdaEventSerializers.serializerFor(named, loader);
        }
        return JacksonFactory.getInstance().getSerializer(type);
    }

    record Custom(CustomPojoSerializer serializer, Type type) implements PojoSerializer<Object> {
        @Override
        public Object fromJson(InputStream input) {
            return serializer.fromJson(input, type);
        }

        @Override
        public Object fromJson(String input) {
            return serializer.fromJson(input, type);
        }

        @Override
        public void toJson(Object value, OutputStream output) {
            serializer.toJson(value, output, type);
        }
    }
}
