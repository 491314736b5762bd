package fcfaas.crac;

/** A failed checkpoint. The causes are its suppressed exceptions. */
public final class CheckpointException extends Exception {
    private static final long serialVersionUID = 1;
}
