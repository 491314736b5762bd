package fcfaas.launcher;

import java.util.List;

/**
 * Lists the random draws during init whose values are known never to be visible to a request.
 *
 * <p>The list only allows more of init to be shared. An unlisted draw is never shared.
 */
final class KnownDraws {
    /** Prefixes of class names, each with a note on what it draws. */
    private static final List<String> HARMLESS = List.of(
            // The values of one handshake.
            "sun.security.ssl.",
            // The blinding of a signature.
            "sun.security.rsa.RSACore",
            // Names that are tried until one is free.
            "java.io.File$TempDirectory",
            "java.nio.file.TempFileHelper",
            // The id of one call, and the jitter of its retries and of refreshing credentials.
            "software.amazon.awssdk.awscore.",
            "software.amazon.awssdk.core.",
            "software.amazon.awssdk.retries.",
            "software.amazon.awssdk.utils.",
            "com.amazonaws.http.",
            "com.amazonaws.retry.",
            // The nonce of one login.
            "com.ongres.scram.",
            "org.postgresql.shaded.com.ongres.scram.");

    private KnownDraws() {}

    /** The class that asks for a value and may keep it, or null if the draw is harmless. */
    static String keeperIn(List<StackWalker.StackFrame> frames) {
        for (StackWalker.StackFrame frame : frames) {
            if (Positions.startsWithAny(frame.getClassName(), HARMLESS)) {
                return null;
            }
            if (!Positions.isJdks(frame)) {
                return frame.getClassName();
            }
        }
        // A method reference, such as UUID::randomUUID, leaves no frame of its owner's.
        return "a thread";
    }
}
