package fcfaas.launcher;

import java.io.BufferedInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.util.Locale;

/** An HTTP server on the sandbox's loopback, which answers every request with an empty object. */
final class Stub implements AutoCloseable {
    private static final String HOST = "127.0.0.1";
    private static final String LENGTH = "content-length: ";
    private static final int PATIENCE_MILLIS = 10_000;
    private static final byte[] PROCEED = "HTTP/1.1 100 Continue\r\n\r\n".getBytes(StandardCharsets.US_ASCII);
    private static final byte[] ANSWER =
            "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\n{}".getBytes(StandardCharsets.US_ASCII);

    /** The thread that is calling a stub, and must reach nothing else. */
    private static volatile Thread caller;

    private final ServerSocket listener = new ServerSocket(0, 1, InetAddress.getByName(HOST));
    private final Thread server = new Thread(this::serve);

    Stub() throws IOException {
        server.start();
        caller = Thread.currentThread();
    }

    /** Throws if a rehearsal is about to reach {@code host}, as a client's own rules may have it do. */
    static void refuseOtherHost(String host) {
        if (caller == Thread.currentThread() && !HOST.equals(host)) {
            throw new IllegalStateException("a rehearsal may not reach " + host);
        }
    }

    URI address() {
        return URI.create("http://" + HOST + ":" + listener.getLocalPort());
    }

    private void serve() {
        while (!listener.isClosed()) {
            try (Socket client = listener.accept()) {
                client.setSoTimeout(PATIENCE_MILLIS);
                InputStream request = new BufferedInputStream(client.getInputStream());
                String head = readHead(request).toLowerCase(Locale.ROOT);
                if (head.contains("100-continue")) {
                    client.getOutputStream().write(PROCEED);
                }
                int at = head.indexOf(LENGTH);
                if (at >= 0) {
                    request.skipNBytes(Long.parseLong(head.substring(at + LENGTH.length(), head.indexOf('\r', at))));
                }
                client.getOutputStream().write(ANSWER);
            } catch (IOException ended) {
                // The listener has been closed, or the client sees the failure itself.
            }
        }
    }

    private static String readHead(InputStream request) throws IOException {
        StringBuilder head = new StringBuilder();
        while (head.length() < 4 || head.indexOf("\r\n\r\n", head.length() - 4) < 0) {
            int next = request.read();
            if (next < 0) {
                throw new IOException("the request is cut short");
            }
            head.append((char) next);
        }
        return head.toString();
    }

    @Override
    public void close() throws IOException {
        caller = null;
        listener.close();
        try {
            server.join();
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
        }
    }
}
