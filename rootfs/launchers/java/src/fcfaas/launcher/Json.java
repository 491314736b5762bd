package fcfaas.launcher;

import java.util.List;
import java.util.Map;

/** Writes the launcher's own JSON, in ASCII. Loading Jackson for that would slow every function. */
final class Json {
    private Json() {}

    /** Takes maps, lists, numbers, null and strings. */
    static String of(Object value) {
        StringBuilder text = new StringBuilder();
        write(value, text);
        return text.toString();
    }

    private static void write(Object value, StringBuilder text) {
        String separator = "";
        if (value instanceof Map<?, ?> map) {
            text.append('{');
            for (Map.Entry<?, ?> entry : map.entrySet()) {
                write(entry.getKey(), text.append(separator));
                write(entry.getValue(), text.append(':'));
                separator = ",";
            }
            text.append('}');
        } else if (value instanceof List<?> list) {
            text.append('[');
            for (Object item : list) {
                write(item, text.append(separator));
                separator = ",";
            }
            text.append(']');
        } else if (value instanceof String string) {
            quote(string, text);
        } else {
            text.append(value);
        }
    }

    private static void quote(String string, StringBuilder text) {
        text.append('"');
        for (char unit : string.toCharArray()) {
            if (unit == '"' || unit == '\\') {
                text.append('\\').append(unit);
            } else if (unit >= ' ' && unit <= '~') {
                text.append(unit);
            } else {
                text.append("\\u").append(Integer.toHexString(0x10000 | unit), 1, 5);
            }
        }
        text.append('"');
    }
}
