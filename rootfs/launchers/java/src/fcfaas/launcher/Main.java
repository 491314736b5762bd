package fcfaas.launcher;

import java.io.IOException;

/** Runs a function's init, and then its handler for each event. */
public final class Main {
    private Main() {}

    public static void main(String[] arguments) throws IOException, ReflectiveOperationException {
        Environment.Order order = Environment.takeOrder();
        Hooks.install();
        Logger.install();
        System.setProperty("org.crac.Core.Compat", "fcfaas.crac");
        String handlerName = System.getenv("_HANDLER");
        FunctionLoader loader = new FunctionLoader();
        Thread.currentThread().setContextClassLoader(loader);
        Agent agent = new Agent(System.getenv("AWS_LAMBDA_RUNTIME_API"));
        Rehearsal rehearsal = new Rehearsal(loader, handlerName);
        Lifecycle lifecycle = new Lifecycle(agent, order, rehearsal);

        lifecycle.beginInit();
        Handler handler;
        try {
            handler = new Handler(handlerName, loader);
        } catch (Throwable error) {
            lifecycle.failInit(error, null);
            return;
        }
        rehearsal.include(handler);
        try {
            while (true) {
                serve(handler, lifecycle.nextEvent(), agent);
            }
        } catch (Throwable error) {
            // The function's threads must not keep a JVM alive that fetches no more events.
            error.printStackTrace();
        } finally {
            Runtime.getRuntime().halt(1);
        }
    }

    private static void serve(Handler handler, Agent.Order event, Agent agent) {
        Invocation context = new Invocation(event);
        String route = "invocation/" + context.getAwsRequestId();
        byte[] response;
        try {
            response = handler.call(event.body(), context);
        } catch (Throwable error) {
            agent.post(route + "/error", Failure.report(error, null));
            // As on Lambda, a JVM that has run out of memory or stack serves no other request.
            if (error instanceof VirtualMachineError) {
                agent.send();
                Runtime.getRuntime().halt(1);
            }
            return;
        }
        agent.post(route + "/response", response);
    }
}
