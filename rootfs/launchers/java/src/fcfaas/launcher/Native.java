package fcfaas.launcher;

import java.nio.charset.StandardCharsets;
import java.util.Objects;
import jdk.internal.misc.Unsafe;

/**
 * The functions of {@code rootfs/native/java.c}, and the memory that they are given.
 *
 * <p>The launcher makes its own system calls. The JDK's sockets would fix their settings before the
 * function could choose them, and would be closed by an interrupt.
 */
final class Native {
    static final int READ = 0;
    static final int FSTAT = 5;
    static final int SOCKET = 41;
    static final int CONNECT = 42;
    static final int SENDTO = 44;
    static final int SETSOCKOPT = 54;
    static final int GETSOCKOPT = 55;
    static final int GETRANDOM = 318;
    static final int EINTR = 4;

    private static final Unsafe UNSAFE = Unsafe.getUnsafe();

    static {
        System.load("/var/runtime/fcfaas_java.so");
    }

    private Native() {}

    /** Makes a system call. Returns its result, or a negated errno. */
    static native long call(long number, long a, long b, long c, long d, long e);

    /** Fills memory from the kernel's generator, unseen by the agent. */
    static native void fillRandomly(long address, long length);

    /** Maps the agent's status file, which holds the role's keys. */
    static native void openStatus(int descriptor);

    /** The monotonic clock, without the shift of {@link System#nanoTime}. */
    static native long monotonicNanos();

    /** Takes the calling thread's next reader of the clock to be {@link System#nanoTime}. */
    static native void findNanoTime();

    /** What {@link System#nanoTime} last returned to the calling thread, or 0. */
    static native long lastNanoTime();

    /** Makes {@link System#nanoTime} stand still. */
    static native void holdNanoTime();

    /** Lets {@link System#nanoTime} go on from where it was held. */
    static native void releaseNanoTime();

    /** Moves {@link System#nanoTime} on by all the time for which it was held. */
    static native void catchUpNanoTime();

    /** Moves {@link System#nanoTime} on, and counts that time as passed for every timed wait. */
    static native void skipTime(long nanos);

    /** The nanoseconds left of a thread's timed wait, or {@link Long#MAX_VALUE} if it is in none. */
    static native long timeLeft(int thread);

    /** Ends a thread's timed wait as if its time had passed. */
    static native void endWait(int thread);

    /** Gives the allocator's free memory back to the kernel. */
    static native void trimHeap();

    private static native long findVariable(long name);

    private static native void changeVariable(long name, long value);

    /** A variable as the process has it now, or null. The JDK keeps a copy from its first reading. */
    static String variable(String name) {
        try (Memory text = Memory.of(name)) {
            long value = findVariable(text.address);
            if (value == 0) {
                return null;
            }
            int length = 0;
            while (UNSAFE.getByte(value + length) != 0) {
                length++;
            }
            byte[] bytes = new byte[length];
            UNSAFE.copyMemory(null, value, bytes, Unsafe.ARRAY_BYTE_BASE_OFFSET, length);
            return new String(bytes, StandardCharsets.UTF_8);
        }
    }

    /** Sets a variable of the process, or removes it if {@code value} is empty. */
    static void setVariable(String name, String value) {
        try (Memory nameText = Memory.of(name); Memory valueText = Memory.of(value)) {
            changeVariable(nameText.address, valueText.address);
        }
    }

    /** Fills {@code length} bytes of an array from the kernel's generator. */
    static void fillRandomly(byte[] bytes, int offset, int length) {
        try (Memory memory = new Memory(length)) {
            fillRandomly(memory.address, length);
            memory.read(bytes, offset, length);
            UNSAFE.setMemory(memory.address, length, (byte) 0);
        }
    }

    /** A block outside the Java heap. Its copies check their bounds. */
    static final class Memory implements AutoCloseable {
        final long address;
        final int size;

        Memory(int size) {
            this.address = UNSAFE.allocateMemory(size);
            this.size = size;
        }

        static Memory of(byte[] bytes) {
            Memory memory = new Memory(bytes.length);
            memory.write(0, bytes, 0, bytes.length);
            return memory;
        }

        static Memory of(String text) {
            return of(text.concat("\0").getBytes(StandardCharsets.UTF_8));
        }

        void read(byte[] into, int offset, int length) {
            check(0, into, offset, length);
            UNSAFE.copyMemory(null, address, into, Unsafe.ARRAY_BYTE_BASE_OFFSET + (long) offset, length);
        }

        void write(int at, byte[] from, int offset, int length) {
            check(at, from, offset, length);
            UNSAFE.copyMemory(from, Unsafe.ARRAY_BYTE_BASE_OFFSET + (long) offset, null, address + at, length);
        }

        private void check(int at, byte[] array, int offset, int length) {
            Objects.checkFromIndexSize(at, length, size);
            Objects.checkFromIndexSize(offset, length, array.length);
        }

        @Override
        public void close() {
            UNSAFE.freeMemory(address);
        }
    }
}
