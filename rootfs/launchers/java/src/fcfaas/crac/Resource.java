package fcfaas.crac;

/** A function's hooks around the snapshot. */
public interface Resource {
    void beforeCheckpoint(Context context) throws Exception;

    void afterRestore(Context context) throws Exception;
}
