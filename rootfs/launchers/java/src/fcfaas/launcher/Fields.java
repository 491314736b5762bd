package fcfaas.launcher;

import jdk.internal.misc.Unsafe;

/** Reads and writes private fields of the JDK's classes, without opening them to the function. */
final class Fields {
    private static final Unsafe UNSAFE = Unsafe.getUnsafe();

    private Fields() {}

    static Object get(Class<?> owner, Object object, String name) {
        return UNSAFE.getReferenceVolatile(owner.cast(object), UNSAFE.objectFieldOffset(owner, name));
    }

    static long getLong(Class<?> owner, Object object, String name) {
        return UNSAFE.getLongVolatile(owner.cast(object), UNSAFE.objectFieldOffset(owner, name));
    }

    static void setLong(Class<?> owner, Object object, String name, long value) {
        UNSAFE.putLongVolatile(owner.cast(object), UNSAFE.objectFieldOffset(owner, name), value);
    }

    static int getInt(Class<?> owner, Object object, String name) {
        return UNSAFE.getInt(owner.cast(object), UNSAFE.objectFieldOffset(owner, name));
    }

    static void setBoolean(Class<?> owner, Object object, String name, boolean value) {
        UNSAFE.putBoolean(owner.cast(object), UNSAFE.objectFieldOffset(owner, name), value);
    }

    /** A static field, which is null until its class has been initialised. */
    static Object getStatic(Class<?> owner, String name) {
        try {
            var field = owner.getDeclaredField(name);
            return UNSAFE.getReferenceVolatile(UNSAFE.staticFieldBase(field), UNSAFE.staticFieldOffset(field));
        } catch (NoSuchFieldException missing) {
            throw new IllegalStateException("the launcher does not fit this JDK", missing);
        }
    }
}
