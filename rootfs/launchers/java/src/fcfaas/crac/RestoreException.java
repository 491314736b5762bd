package fcfaas.crac;

/** A failed restore. The causes are its suppressed exceptions. */
public final class RestoreException extends Exception {
    private static final long serialVersionUID = 1;
}
