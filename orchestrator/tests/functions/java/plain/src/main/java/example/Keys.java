package example;

/** Returns the role's key id, as it is now or as init read it. */
public class Keys {
    private final String kept = read();

    public static String read() {
        return System.getenv("AWS_ACCESS_KEY_ID");
    }

    public String kept() {
        return kept;
    }
}
