package fcfaas.crac;

import java.lang.ref.WeakReference;
import java.util.ArrayList;
import java.util.List;

/** The registered hooks. As on Lambda, one that nothing else refers to may be collected. */
public final class Context {
    private final List<WeakReference<Resource>> registered = new ArrayList<>();

    Context() {}

    public synchronized void register(Resource resource) {
        registered.removeIf(reference -> reference.refersTo(null));
        registered.add(new WeakReference<>(resource));
    }

    /** The hooks that are alive, in the order of their registration. */
    public synchronized List<Resource> resources() {
        List<Resource> alive = new ArrayList<>();
        for (WeakReference<Resource> reference : registered) {
            Resource resource = reference.get();
            if (resource != null) {
                alive.add(resource);
            }
        }
        return alive;
    }
}
