package fcfaas.launcher;

import com.amazonaws.services.lambda.runtime.Client;
import com.amazonaws.services.lambda.runtime.ClientContext;
import com.amazonaws.services.lambda.runtime.serialization.factories.JacksonFactory;
import java.util.LinkedHashMap;
import java.util.Map;

/** The client context that the caller sent. */
record CallerContext(Map<?, ?> fields) implements ClientContext {
    static CallerContext parse(String json) {
        Object parsed = JacksonFactory.getInstance().getSerializer(Object.class).fromJson(json);
        return new CallerContext(parsed instanceof Map<?, ?> map ? map : Map.of());
    }

    @Override
    public Client getClient() {
        Map<String, String> client = strings("client");
        return client == null ? null : new Application(client);
    }

    @Override
    public Map<String, String> getCustom() {
        return strings("custom");
    }

    @Override
    public Map<String, String> getEnvironment() {
        return strings("env");
    }

    private Map<String, String> strings(String name) {
        if (!(fields.get(name) instanceof Map<?, ?> map)) {
            return null;
        }
        Map<String, String> strings = new LinkedHashMap<>();
        map.forEach((key, value) -> strings.put(key.toString(), value == null ? null : value.toString()));
        return strings;
    }

    private record Application(Map<String, String> fields) implements Client {
        @Override
        public String getInstallationId() {
            return fields.get("installation_id");
        }

        @Override
        public String getAppTitle() {
            return fields.get("app_title");
        }

        @Override
        public String getAppVersionName() {
            return fields.get("app_version_name");
        }

        @Override
        public String getAppVersionCode() {
            return fields.get("app_version_code");
        }

        @Override
        public String getAppPackageName() {
            return fields.get("app_package_name");
        }
    }
}
