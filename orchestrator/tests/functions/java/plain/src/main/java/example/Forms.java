package example;

import com.amazonaws.services.lambda.runtime.Context;
import com.amazonaws.services.lambda.runtime.RequestHandler;
import com.amazonaws.services.lambda.runtime.RequestStreamHandler;
import com.amazonaws.services.lambda.runtime.events.SQSBatchResponse;
import com.amazonaws.services.lambda.runtime.events.SQSEvent;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.util.List;
import java.util.Map;

/** A handler of each form that Lambda takes. */
public class Forms {
    public record Item(String name, int count) {}

    public abstract static class Batch<T> implements RequestHandler<List<T>, Integer> {}

    public static class Total extends Batch<Item> {
        @Override
        public Integer handleRequest(List<Item> items, Context context) {
            return items.stream().mapToInt(Item::count).sum();
        }
    }

    public static class Queue implements RequestHandler<SQSEvent, SQSBatchResponse> {
        @Override
        public SQSBatchResponse handleRequest(SQSEvent event, Context context) {
            String failed = event.getRecords().get(0).getEventSourceArn();
            return new SQSBatchResponse(List.of(new SQSBatchResponse.BatchItemFailure(failed)));
        }
    }

    public static class Copy implements RequestStreamHandler {
        @Override
        public void handleRequest(InputStream input, OutputStream output, Context context) throws IOException {
            input.transferTo(output);
        }
    }

    public static class Broken {
        public Broken() {
            throw new IllegalStateException("no init today");
        }

        public void handle() {}
    }

    public static int twice(int number) {
        return 2 * number;
    }

    public void nothing() {}

    public String overloaded(String event) {
        return "the shorter";
    }

    public Map<String, Object> overloaded(String event, Context context) {
        if (event.equals("fail")) {
            throw new IllegalArgumentException("as asked", new IOException("the cause"));
        }
        context.getLogger().log("logged " + event);
        return Map.of(
                "event", event,
                "name", context.getFunctionName(),
                "memory", context.getMemoryLimitInMB(),
                "hasTime", context.getRemainingTimeInMillis() > 0,
                "custom", context.getClientContext().getCustom(),
                "java", Runtime.version().feature());
    }
}
