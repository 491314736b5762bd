package fcfaas.crac;

/** The entry point that {@code org.crac.Core} forwards to. */
public final class Core {
    private static final Context GLOBAL = new Context();

    private Core() {}

    public static Context getGlobalContext() {
        return GLOBAL;
    }

    /** Always fails, since the host decides when to take a snapshot. */
    public static void checkpointRestore() throws CheckpointException {
        CheckpointException refusal = new CheckpointException();
        refusal.addSuppressed(new UnsupportedOperationException("a function cannot ask for a snapshot"));
        throw refusal;
    }
}
