package example;

import com.amazonaws.services.lambda.runtime.Context;
import com.amazonaws.services.lambda.runtime.RequestHandler;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.Map;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import software.amazon.awssdk.services.dynamodb.DynamoDbAsyncClient;
import software.amazon.awssdk.services.dynamodb.DynamoDbClient;
import software.amazon.awssdk.services.dynamodb.model.AttributeValue;
import software.amazon.awssdk.services.dynamodb.model.GetItemRequest;

/** Reads an item with the AWS SDK. {@code IN_INIT} names a client with which init reads one too. */
public class Table implements RequestHandler<Map<String, String>, String> {
    private static final Logger LOG = LoggerFactory.getLogger(Table.class);
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final String IN_INIT = String.valueOf(System.getenv("IN_INIT"));

    private final DynamoDbClient client = DynamoDbClient.create();
    private final DynamoDbAsyncClient asyncClient = IN_INIT.equals("async") ? DynamoDbAsyncClient.create() : null;

    public Table() {
        if (!IN_INIT.equals("null")) {
            read("init");
        }
    }

    @Override
    public String handleRequest(Map<String, String> event, Context context) {
        LOG.info("reading {}", JSON.valueToTree(event));
        if (event.containsKey("later")) {
            // Nothing waits for these calls, of which the second follows the answer to the first.
            asyncClient.getItem(request("first")).thenRun(() -> asyncClient.getItem(request(event.get("later"))));
            return "sent";
        }
        return read(event.get("id"));
    }

    private static GetItemRequest request(String id) {
        return GetItemRequest.builder().tableName("items").key(Map.of("id", AttributeValue.fromS(id))).build();
    }

    private String read(String id) {
        GetItemRequest request = request(id);
        var response = asyncClient == null ? client.getItem(request) : asyncClient.getItem(request).join();
        return response.item().get("id").s();
    }
}
