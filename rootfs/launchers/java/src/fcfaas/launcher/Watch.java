package fcfaas.launcher;

import fcfaas.launcher.Positions.Position;
import java.net.InetAddress;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** Records the actions of init that cannot be shared: random draws and sockets. */
final class Watch {
    private static final int MAX_REPORTED = 32;
    private static final Position BEFORE_LAUNCHER = new Position(-1, null);

    /** The point before each thread's latest look-up of a host, and before the socket that it is opening. */
    private static final ThreadLocal<Position> LOOKUP = new ThreadLocal<>();
    private static final ThreadLocal<Position> OPENING = new ThreadLocal<>();
    /** Set while a thread is in here, where the JDK's own draws and threads are none of init's. */
    private static final ThreadLocal<Boolean> IS_INSIDE = new ThreadLocal<>();
    private static final List<Action> SOCKETS = new ArrayList<>();
    private static final Set<String> PEERS = new LinkedHashSet<>();

    private static volatile boolean isOn;
    /** Whether a checkpoint may still come, though the report has been made. */
    private static volatile boolean isExposing;
    private static volatile boolean notesPeers = true;
    /** The earliest draw. */
    private static volatile Action draw;

    /** A draw, which has {@code what}, or a socket, which has a descriptor and an inode. */
    private record Action(Position position, String place, String what, int descriptor, long inode) {}

    private Watch() {}

    static boolean isOn() {
        return isOn;
    }

    static boolean judgesDraws() {
        return isOn || isExposing;
    }

    /** Call it once the checkpoint is past. */
    static void end() {
        isExposing = false;
    }

    /** Watches from now until the next report. */
    static void resume() {
        isOn = true;
    }

    /** Whether init has made a draw that cannot be shared. */
    static boolean hasDrawn() {
        return draw != null;
    }

    static void noteDrawBeforeLauncher() {
        keepIfEarliest(new Action(BEFORE_LAUNCHER, null, "a Java agent drew a random value", 0, 0));
    }

    /** Call it before the calling thread takes {@code what}, as init may be stopped here. */
    static void beforeDraw(String what) {
        if (!judgesDraws() || draw != null && Positions.isMainThread() || IS_INSIDE.get() != null) {
            return;
        }
        IS_INSIDE.set(true);
        try {
            List<StackWalker.StackFrame> frames = Positions.frames();
            String caller = KnownDraws.keeperIn(frames);
            if (caller != null) {
                Position position = Positions.pass("draw");
                noteDraw(position, frames, caller + " drew " + what);
            }
        } finally {
            IS_INSIDE.remove();
        }
    }

    private static synchronized void noteDraw(Position position, List<StackWalker.StackFrame> frames, String what) {
        if (isOn) {
            keepIfEarliest(new Action(position, Positions.place(frames), what, 0, 0));
        } else if (isExposing) {
            // It is too late for the report, but the agent sees this system call.
            try (Native.Memory unused = new Native.Memory(1)) {
                Native.call(Native.GETRANDOM, unused.address, 1, 0, 0, 0);
            }
        }
    }

    private static synchronized void keepIfEarliest(Action action) {
        if (draw == null || action.position.order() < draw.position.order()) {
            draw = action;
        }
    }

    /** A connection is repeated from its look-up, so that it follows a change of address. */
    static void beforeLookup() {
        if (isOn) {
            LOOKUP.set(Positions.pass("lookup"));
        }
    }

    static void beforeSocket(boolean isStream) {
        if (isOn && isStream) {
            Position here = Positions.pass("socket");
            OPENING.set(LOOKUP.get() == null ? here : LOOKUP.get());
            LOOKUP.remove();
        }
    }

    static void afterSocket(int descriptor) {
        Position position = isOn ? OPENING.get() : null;
        if (position != null) {
            OPENING.remove();
            String place = Positions.place(Positions.frames());
            synchronized (Watch.class) {
                SOCKETS.removeIf(earlier -> earlier.descriptor == descriptor);
                SOCKETS.add(new Action(position, place, null, descriptor, Sockets.inodeOf(descriptor)));
            }
        }
    }

    static void beforeConnect(InetAddress address, int port) {
        if (notesPeers) {
            synchronized (Watch.class) {
                if (PEERS.size() < MAX_REPORTED) {
                    PEERS.add(address.getHostAddress() + ":" + port);
                }
            }
        }
    }

    /** Starts a new list of the peers that init connects to. */
    static synchronized void forgetPeers() {
        PEERS.clear();
        notesPeers = true;
    }

    /** Stops watching, so that a checkpoint may come, and returns the report for the agent. */
    static synchronized Map<String, Object> report() {
        List<Action> actions = new ArrayList<>();
        if (isOn) {
            SOCKETS.removeIf(socket -> Sockets.inodeOf(socket.descriptor) != socket.inode);
            actions.addAll(SOCKETS);
            if (draw != null) {
                actions.add(draw);
            }
            actions.sort(Comparator.comparingInt(action -> action.position.order()));
        }
        List<Object> described = new ArrayList<>();
        for (Action action : actions.subList(0, Math.min(actions.size(), MAX_REPORTED))) {
            Map<String, Object> fields = new HashMap<>();
            fields.put("point", action.position.point());
            fields.put("place", action.place);
            fields.put(action.what == null ? "socket" : "what", action.what == null ? action.inode : action.what);
            described.add(fields);
        }
        Map<String, Object> report = new HashMap<>();
        report.put("actions", described);
        report.put("peers", new ArrayList<>(PEERS));
        isExposing |= isOn;
        isOn = false;
        notesPeers = false;
        return report;
    }
}
