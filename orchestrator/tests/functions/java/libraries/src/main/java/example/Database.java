package example;

import com.zaxxer.hikari.HikariConfig;
import com.zaxxer.hikari.HikariDataSource;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.List;

/** Handlers that connect in init. Each returns its event plus one, and the id of its session. */
public final class Database {
    private static final String URL = System.getenv("DATABASE_URL");

    private Database() {}

    public static class Plain {
        private final Connection connection;

        public Plain() throws SQLException {
            connection = DriverManager.getConnection(URL);
        }

        public List<Integer> handle(int number) throws SQLException {
            return query(connection, number);
        }
    }

    public static class Pooled {
        private final HikariDataSource pool;

        public Pooled() {
            HikariConfig config = new HikariConfig();
            config.setJdbcUrl(URL);
            pool = new HikariDataSource(config);
        }

        public List<Integer> handle(int number) throws SQLException {
            try (Connection connection = pool.getConnection()) {
                return query(connection, number);
            }
        }
    }

    private static List<Integer> query(Connection connection, int number) throws SQLException {
        try (PreparedStatement query = connection.prepareStatement("select ? + 1, pg_backend_pid()")) {
            query.setInt(1, number);
            ResultSet row = query.executeQuery();
            row.next();
            return List.of(row.getInt(1), row.getInt(2));
        }
    }
}
