package fcfaas.launcher;

import java.io.FileDescriptor;
import java.io.InputStream;
import java.net.InetAddress;
import java.util.Map;
import jdk.internal.misc.LauncherHooks;

/** Passes each of the JDK's calls to the part of the launcher that it concerns. */
final class Hooks extends LauncherHooks {
    private Hooks() {}

    /** Takes over from the default hooks, and from what they have seen. */
    static void install() {
        LauncherHooks defaults = current;
        Clocks.begin();
        Generators.begin(defaults.earlyGenerators());
        if (defaults.hasEarlyDraw()) {
            Watch.noteDrawBeforeLauncher();
        }
        current = new Hooks();
    }

    @Override
    public void seededBySystem(Object generator) {
        Generators.noteSystemSeed(generator);
    }

    @Override
    public void seededWith(Object generator, long seed) {
        Generators.noteSeed(generator, seed);
    }

    @Override
    public void seedingFamily() {
        Generators.noteFamily();
    }

    @Override
    public void drawing(Object generator) {
        Generators.beforeDraw(generator);
    }

    @Override
    public InputStream randomDevice() {
        return Generators.DEVICE;
    }

    @Override
    public boolean fillSecurely(byte[] bytes) {
        Generators.fill(bytes);
        return true;
    }

    @Override
    public boolean fillUnlessSeeded(Object generator, byte[] bytes) {
        return Generators.fillUnlessSeeded(generator, bytes);
    }

    @Override
    public void lookingUp(String host) {
        Stub.refuseOtherHost(host);
        Watch.beforeLookup();
    }

    @Override
    public void openingSocket(boolean isStream) {
        Watch.beforeSocket(isStream);
    }

    @Override
    public FileDescriptor openedSocket(FileDescriptor socket) {
        Watch.afterSocket(Sockets.note(socket));
        return socket;
    }

    @Override
    public void connecting(InetAddress address, int port) {
        Stub.refuseOtherHost(address.getHostAddress());
        Watch.beforeConnect(address, port);
    }

    @Override
    public void madeConnectionPool(Object pool) {
        Connections.notePool(pool);
    }

    @Override
    public String liveVariable(String name) {
        return Environment.liveVariable(name);
    }

    @Override
    public Map<String, String> withLiveVariables(Map<String, String> variables) {
        return Environment.withLiveVariables(variables);
    }

    @Override
    public Map<String, String> addLiveVariables(Map<String, String> variables) {
        return Environment.addLiveVariables(variables);
    }

    @Override
    public long executorNanos(long nanos) {
        return Clocks.executorNanos();
    }

    @Override
    public long timerMillis(long millis) {
        return Clocks.timerMillis(millis);
    }

    @Override
    public void rescheduledTask(Object task) {
        Clocks.dropMissedRuns(task);
    }

    @Override
    public long nextTimerRun(Object queue, long planned) {
        return Clocks.nextTimerRun(queue, planned);
    }
}
