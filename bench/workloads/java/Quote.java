import java.util.HashMap;
import java.util.Map;

/** A small function that prices an order, as {@code quote.py} does. */
public class Quote {
    private final Map<String, Integer> prices = new HashMap<>();

    public Quote() {
        for (int number = 0; number < 100; number++) {
            prices.put("sku-" + number, 100 + number);
        }
    }

    public int handle(Map<String, Integer> event) {
        return prices.get("sku-" + event.get("seed") % 100) * 3;
    }
}
