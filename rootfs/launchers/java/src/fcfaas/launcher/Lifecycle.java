package fcfaas.launcher;

import fcfaas.crac.Context;
import fcfaas.crac.Core;
import fcfaas.crac.Resource;
import java.lang.reflect.UndeclaredThrowableException;
import java.util.List;
import java.util.Map;

/** Fetches events, and does the chores that the agent sends instead of an event. */
final class Lifecycle {
    private static final String CHORE = "Fcfaas-Chore";
    /** How the agent's ids of warm-up requests begin. */
    private static final String WARMUP = "warmup-";

    private final Agent agent;
    private final Rehearsal rehearsal;
    private final String stopPoint;
    private final boolean hasSnapStart = "snap-start".equals(System.getenv("AWS_LAMBDA_INITIALIZATION_TYPE"));
    /** Whether the checkpoint may come at the next request to the agent. */
    private boolean isShared;
    /** Whether a report is due to the agent, as init or a warm-up has run since the last one. */
    private boolean mustReport = true;
    private boolean hasRunHooks;
    /** Whether an event has come that was no warm-up. */
    private boolean hasServed;

    Lifecycle(Agent agent, Environment.Order order, Rehearsal rehearsal) {
        this.agent = agent;
        this.rehearsal = rehearsal;
        isShared = order.isShared();
        stopPoint = order.stopPoint();
    }

    /** Starts watching init. Call it just before the handler is loaded. */
    void beginInit() {
        Threads.begin();
        if (isShared) {
            Watch.resume();
            Positions.begin(stopPoint, this::waitForRestore);
        }
    }

    /** Reports a failed init, and ends the process. {@code type} is as for {@link Failure#report}. */
    void failInit(Throwable error, String type) {
        Positions.end();
        agent.post("init/error", Failure.report(error, type));
        agent.send();
        Runtime.getRuntime().halt(1);
    }

    /** Returns the next event, with the process ready for it. */
    Agent.Order nextEvent() {
        while (true) {
            String report = mustReport ? endInit() : "";
            Agent.Order order = ask("invocation/next", report + state(Threads.exist()));
            String chore = order.header(CHORE);
            if (isShared && (chore != null || order.header("Aws-Request-Id").startsWith(WARMUP))) {
                mustReport = true;
                Watch.resume();
            } else {
                isShared = false;
                Watch.end();
                hasServed |= chore == null;
            }
            if (chore == null) {
                if (order.header("Fcfaas-Reseed") != null) {
                    Generators.reseed();
                }
                return order;
            }
            doChore(chore);
        }
    }

    private Agent.Order ask(String route, String headers) {
        System.out.flush();
        System.err.flush();
        // Until the first request, init's timers keep the time that they have left.
        if (hasServed) {
            return agent.ask(route, headers);
        }
        Clocks.hold();
        Agent.Order order = agent.ask(route, headers);
        Clocks.release();
        return order;
    }

    private void doChore(String chore) {
        switch (chore) {
            case "flush" -> Background.flush();
            case "rehearse" -> rehearsal.run();
            case "snapshot" -> runSnapshotHooks();
            case "tidy" -> {
                System.gc();
                Native.trimHeap();
            }
            default -> throw new IllegalStateException("the agent asks for the unknown chore " + chore);
        }
    }

    private String endInit() {
        Positions.end();
        Native.catchUpNanoTime();
        // An init that has drawn is run again in any case.
        if (isShared && (hasSnapStart || !Watch.hasDrawn())) {
            Background.settle();
        }
        return report();
    }

    /** Readies the process for a checkpoint, if one may come, and returns a header. */
    private String report() {
        mustReport = false;
        if (isShared) {
            Connections.closeIdle();
        }
        Map<String, Object> report = Watch.report();
        report.put("unrehearsed", rehearsal.omission());
        return "Lambda-Runtime-Fcfaas-Init: " + Json.of(report) + "\r\n";
    }

    private String state(boolean hasBackgroundWork) {
        boolean hasHooks = hasSnapStart && !hasRunHooks && !Core.getGlobalContext().resources().isEmpty();
        String words = (hasBackgroundWork ? " background" : "")
                + (Environment.holdsKeys() ? " keys" : "")
                + (hasHooks ? " hooks" : "");
        return words.isEmpty() ? "" : "Lambda-Runtime-Fcfaas-State:" + words + "\r\n";
    }

    /** Lets the checkpoint be taken here. Returns after each rewind and in each clone. */
    private void waitForRestore() {
        while (true) {
            Background.settle();
            String headers = report() + state(false);
            if (!hasSnapStart) {
                Native.holdNanoTime();
            }
            String chore = ask("restore/next", headers).header(CHORE);
            Native.releaseNanoTime();
            if (chore == null) {
                break;
            }
            Watch.resume();
            doChore(chore);
        }
        Watch.end();
        Watch.forgetPeers();
        Generators.reseed();
        isShared = false;
        mustReport = true;
    }

    /** Runs the hooks in CRaC's order: the latest first before the snapshot, and last after it. */
    private void runSnapshotHooks() {
        hasRunHooks = true;
        Context context = Core.getGlobalContext();
        List<Resource> resources = context.resources();
        String errorType = "Runtime.BeforeSnapshotError";
        try {
            for (int index = resources.size() - 1; index >= 0; index--) {
                resources.get(index).beforeCheckpoint(context);
            }
            waitForRestore();
            errorType = "Runtime.AfterRestoreError";
            for (Resource resource : resources) {
                resource.afterRestore(context);
            }
        } catch (UndeclaredThrowableException wrapped) {
            failInit(wrapped.getCause(), errorType);
        } catch (Exception | Error thrown) {
            failInit(thrown, errorType);
        }
    }
}
