package fcfaas.launcher;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;

/** A keep-alive connection to the agent's Runtime API. Only the main thread uses it. */
final class Agent {
    private static final int BUFFER_BYTES = 64 * 1024;
    private static final int MSG_NOSIGNAL = 0x4000;
    private static final byte[] NOTHING = {};

    private final Native.Memory outgoing = new Native.Memory(BUFFER_BYTES);
    private final Native.Memory incoming = new Native.Memory(BUFFER_BYTES);
    private final long socket;
    private int outgoingBytes;
    /** Bytes that have arrived, of which those from {@link #start} to {@link #end} are unread. */
    private final byte[] received = new byte[BUFFER_BYTES];
    private int start;
    private int end;

    /** An answer of the agent's: an event, a chore, or leave to go on with init. */
    record Order(String head, byte[] body) {
        /** The header {@code Lambda-Runtime-NAME}, or null. */
        String header(String name) {
            return valueOf(head, "\r\nLambda-Runtime-" + name + ": ");
        }
    }

    /** Connects to {@code address}, an IPv4 address and a port. */
    Agent(String address) {
        String[] hostAndPort = address.split(":");
        ByteBuffer peer = ByteBuffer.allocate(16).put(new byte[] {2, 0});
        peer.putShort((short) Integer.parseInt(hostAndPort[1]));
        for (String part : hostAndPort[0].split("\\.")) {
            peer.put((byte) Integer.parseInt(part));
        }
        // AF_INET, and SOCK_STREAM with SOCK_CLOEXEC.
        socket = checked(Native.call(Native.SOCKET, 2, 0x80001, 0, 0, 0));
        try (Native.Memory name = Native.Memory.of(peer.array());
                Native.Memory on = Native.Memory.of(new byte[] {1, 0, 0, 0})) {
            // IPPROTO_TCP and TCP_NODELAY.
            checked(Native.call(Native.SETSOCKOPT, socket, 6, 1, on.address, on.size));
            checked(Native.call(Native.CONNECT, socket, name.address, name.size, 0, 0));
        }
    }

    /** Queues a post, so that a small one goes out in one write with the next request. */
    void post(String route, byte[] body) {
        queue("POST", route, "Content-Length: " + body.length + "\r\n");
        queue(body);
    }

    /** Sends a GET, and returns the next answer with status 200. {@code headers} are whole lines. */
    Order ask(String route, String headers) {
        queue("GET", route, headers);
        send();
        while (true) {
            String head = receiveHead();
            String length = valueOf(head, "\r\nContent-Length: ");
            byte[] body = length == null ? NOTHING : receiveBody(Integer.parseInt(length));
            if (head.startsWith("HTTP/1.1 200")) {
                return new Order(head, body);
            }
        }
    }

    /** Sends what is queued. */
    void send() {
        for (int sent = 0; sent < outgoingBytes; ) {
            long count = Native.call(
                    Native.SENDTO, socket, outgoing.address + sent, outgoingBytes - sent, MSG_NOSIGNAL, 0);
            sent += count == -Native.EINTR ? 0 : (int) checked(count);
        }
        outgoingBytes = 0;
    }

    private void queue(String method, String route, String headers) {
        String head = method + " /2018-06-01/runtime/" + route + " HTTP/1.1\r\nHost: lambda\r\n" + headers + "\r\n";
        queue(head.getBytes(StandardCharsets.ISO_8859_1));
    }

    private void queue(byte[] bytes) {
        for (int queued = 0; queued < bytes.length; ) {
            if (outgoingBytes == BUFFER_BYTES) {
                send();
            }
            int count = Math.min(bytes.length - queued, BUFFER_BYTES - outgoingBytes);
            outgoing.write(outgoingBytes, bytes, queued, count);
            outgoingBytes += count;
            queued += count;
        }
    }

    private String receiveHead() {
        while (true) {
            for (int at = start + 3; at < end; at++) {
                if (received[at] == '\n' && received[at - 2] == '\n') {
                    String head = new String(received, start, at + 1 - start, StandardCharsets.ISO_8859_1);
                    start = at + 1;
                    return head;
                }
            }
            System.arraycopy(received, start, received, 0, end - start);
            end -= start;
            start = 0;
            end += receive(received, end);
        }
    }

    private byte[] receiveBody(int length) {
        int filled = Math.min(length, end - start);
        byte[] body = Arrays.copyOfRange(received, start, start + length);
        start += filled;
        while (filled < length) {
            filled += receive(body, filled);
        }
        return body;
    }

    private int receive(byte[] into, int offset) {
        long count;
        do {
            count = Native.call(
                    Native.READ, socket, incoming.address, Math.min(into.length - offset, BUFFER_BYTES), 0, 0);
        } while (count == -Native.EINTR);
        incoming.read(into, offset, (int) checked(count == 0 ? -1 : count));
        return (int) count;
    }

    private static String valueOf(String head, String prefix) {
        int at = head.indexOf(prefix);
        return at < 0 ? null : head.substring(at + prefix.length(), head.indexOf('\r', at + prefix.length()));
    }

    /** Halts on an error. An exception could be caught by the function, in the middle of whose init this runs. */
    private static long checked(long result) {
        if (result < 0) {
            System.err.println("the connection to the Runtime API broke");
            Runtime.getRuntime().halt(1);
        }
        return result;
    }
}
