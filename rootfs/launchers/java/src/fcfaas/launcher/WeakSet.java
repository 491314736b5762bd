package fcfaas.launcher;

import java.lang.ref.ReferenceQueue;
import java.lang.ref.WeakReference;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;

/** A set that keeps nothing alive. It compares by identity, so members may be under construction. */
final class WeakSet {
    private final Set<Member> members = new HashSet<>();
    private final ReferenceQueue<Object> collected = new ReferenceQueue<>();

    synchronized void add(Object object) {
        for (Object gone = collected.poll(); gone != null; gone = collected.poll()) {
            members.remove(gone);
        }
        members.add(new Member(object, collected));
    }

    synchronized void remove(Object object) {
        members.remove(new Member(object, null));
    }

    synchronized boolean contains(Object object) {
        return members.contains(new Member(object, null));
    }

    synchronized List<Object> toList() {
        List<Object> alive = new ArrayList<>(members.size());
        for (Member member : members) {
            Object object = member.get();
            if (object != null) {
                alive.add(object);
            }
        }
        return alive;
    }

    private static final class Member extends WeakReference<Object> {
        private final int hash;

        Member(Object object, ReferenceQueue<Object> queue) {
            super(object, queue);
            hash = System.identityHashCode(object);
        }

        @Override
        public int hashCode() {
            return hash;
        }

        @Override
        public boolean equals(Object other) {
            return this == other || other instanceof Member member && !refersTo(null) && refersTo(member.get());
        }
    }
}
