package orders;

import com.amazonaws.services.lambda.runtime.Context;
import com.amazonaws.services.lambda.runtime.RequestHandler;
import java.net.URI;
import java.sql.DriverManager;
import java.sql.SQLException;

/** Adds tax to an order, and stores its invoice. */
public class Invoice implements RequestHandler<Invoice.Order, Invoice.Order> {
    private static final URI DATABASE = URI.create(System.getenv("DATABASE_URL"));
    private static final int TAX_PERCENT = 20;

    /** The workflow's payload. */
    public static class Order {
        public String id;
        public long cents;
    }

    @Override
    public Order handleRequest(Order order, Context context) {
        var url = "jdbc:postgresql://" + DATABASE.getHost() + ":" + DATABASE.getPort() + DATABASE.getPath();
        var login = DATABASE.getUserInfo().split(":", 2);
        try (var connection = DriverManager.getConnection(url, login[0], login[1]);
                var insert = connection.prepareStatement("insert into invoices values (?, ?) on conflict do nothing")) {
            insert.setString(1, order.id);
            insert.setLong(2, order.cents * (100 + TAX_PERCENT) / 100);
            insert.executeUpdate();
        } catch (SQLException error) {
            throw new IllegalStateException(error);
        }
        return order;
    }
}
