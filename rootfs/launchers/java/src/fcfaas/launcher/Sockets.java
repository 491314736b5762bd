package fcfaas.launcher;

import java.io.FileDescriptor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.BitSet;

/** What the kernel knows of the sockets that the JDK has opened. */
final class Sockets {
    /** Sizes and offsets in the kernel's {@code struct stat} and {@code struct tcp_info}. */
    private static final int STAT_BYTES = 144;
    private static final int INODE = 8;
    private static final int INFO_BYTES = 160;
    private static final int MILLIS_SINCE_SENT = 44;
    private static final int MILLIS_SINCE_RECEIVED = 52;
    private static final int SEGMENTS_IN = 152;
    private static final int SEGMENTS_OUT = 156;
    private static final int ESTABLISHED = 1;
    private static final int CONNECTING = 2;
    /** A peer that is silent for longer is taken not to answer, as a collector of logs does not. */
    private static final int ANSWER_MILLIS = 1000;
    /** The same, if the kernel's clock is too coarse to tell which side spoke last. */
    private static final int DOUBTFUL_MILLIS = 20;

    /** The descriptors that have been sockets. */
    private static final BitSet OPENED = new BitSet();

    private Sockets() {}

    /** Notes a new socket, and returns its descriptor. */
    static synchronized int note(FileDescriptor socket) {
        int descriptor = Fields.getInt(FileDescriptor.class, socket, "fd");
        OPENED.set(descriptor);
        return descriptor;
    }

    /** The inode of an open file, or -1. */
    static long inodeOf(int descriptor) {
        try (Native.Memory status = new Native.Memory(STAT_BYTES)) {
            boolean isClosed = Native.call(Native.FSTAT, descriptor, status.address, 0, 0, 0) < 0;
            return isClosed ? -1 : view(status).getLong(INODE);
        }
    }

    /** Whether a connection is being made, or has lately sent something that is not yet answered. */
    static synchronized boolean isAnswerDue() {
        for (int descriptor = OPENED.nextSetBit(0); descriptor >= 0; descriptor = OPENED.nextSetBit(descriptor + 1)) {
            try (Native.Memory info = new Native.Memory(INFO_BYTES);
                    Native.Memory size = Native.Memory.of(new byte[] {(byte) INFO_BYTES, 0, 0, 0})) {
                // IPPROTO_TCP and TCP_INFO.
                if (Native.call(Native.GETSOCKOPT, descriptor, 6, 11, info.address, size.address) == 0
                        && isAnswerDue(view(info))) {
                    return true;
                }
            }
        }
        return false;
    }

    private static boolean isAnswerDue(ByteBuffer info) {
        if (info.get(0) != ESTABLISHED || info.getInt(SEGMENTS_OUT) == 0) {
            return info.get(0) == CONNECTING;
        }
        int sent = info.getInt(MILLIS_SINCE_SENT);
        int received = info.getInt(SEGMENTS_IN) == 0 ? Integer.MAX_VALUE : info.getInt(MILLIS_SINCE_RECEIVED);
        return sent <= received && sent < (sent < received ? ANSWER_MILLIS : DOUBTFUL_MILLIS);
    }

    private static ByteBuffer view(Native.Memory memory) {
        byte[] bytes = new byte[memory.size];
        memory.read(bytes, 0, bytes.length);
        return ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN);
    }
}
