package example;

import java.util.Queue;
import java.util.Timer;
import java.util.TimerTask;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;

/** Prints each event after the response, in several ways. Init sends one too. */
public class Later {
    private final ScheduledExecutorService scheduler = Executors.newSingleThreadScheduledExecutor();
    private final Queue<String> sleepers = new ConcurrentLinkedQueue<>();
    private final Queue<String> executors = new ConcurrentLinkedQueue<>();
    private final Queue<String> timers = new ConcurrentLinkedQueue<>();

    public Later() {
        new Thread(() -> {
            while (sleep(30_000)) {
                print(sleepers);
            }
        }).start();
        scheduler.scheduleAtFixedRate(() -> print(executors), 1, 1, TimeUnit.SECONDS);
        new Timer().scheduleAtFixedRate(new TimerTask() {
            @Override
            public void run() {
                print(timers);
            }
        }, 10_000, 10_000);
        handle("init");
    }

    public void handle(String event) {
        sleepers.add("<sleeper " + event + ">");
        executors.add("<executor " + event + ">");
        timers.add("<timer " + event + ">");
        scheduler.schedule(() -> System.out.println("<delayed " + event + ">"), 20, TimeUnit.SECONDS);
        CompletableFuture.supplyAsync(() -> sleep(5000) && sleep(5000) ? event : "interrupted")
                .completeOnTimeout("late", 30, TimeUnit.SECONDS)
                .thenAccept(result -> System.out.println("<future " + result + ">"));
    }

    private static void print(Queue<String> lines) {
        for (String line = lines.poll(); line != null; line = lines.poll()) {
            System.out.println(line);
        }
    }

    private static boolean sleep(long millis) {
        try {
            Thread.sleep(millis);
            return true;
        } catch (InterruptedException interrupted) {
            return false;
        }
    }
}
