import java.io.ByteArrayInputStream;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import org.postgresql.PGConnection;

/** Reads, writes and deletes a large object, each in a transaction of its own, and prints what came of it. */
public class Blobs {
    interface Task {
        Object run() throws SQLException;
    }

    static void attempt(Connection db, String name, Task task) throws SQLException {
        try {
            Object result = task.run();
            db.commit();
            System.out.println(name + ": " + result);
        } catch (SQLException error) {
            db.rollback();
            System.out.println(name + ": " + error.getMessage().lines().skip(1).findFirst().orElse(error.getMessage()));
        }
    }

    public static void main(String[] arguments) throws SQLException {
        try (Connection db = DriverManager.getConnection("jdbc:postgresql://db.test/app?user=admin&sslmode=disable")) {
            db.setAutoCommit(false);
            attempt(db, "write", () -> {
                var insert = db.prepareStatement("INSERT INTO files VALUES (?)");
                insert.setBlob(1, new ByteArrayInputStream("large".repeat(4000).getBytes()));
                return insert.executeUpdate();
            });
            attempt(db, "read", () -> {
                var rows = db.createStatement().executeQuery("SELECT content FROM files");
                rows.next();
                var blob = rows.getBlob(1);
                return blob.length() + " " + new String(blob.getBytes(6, 5));
            });
            attempt(db, "delete", () -> {
                var rows = db.createStatement().executeQuery("SELECT content FROM files");
                rows.next();
                db.unwrap(PGConnection.class).getLargeObjectAPI().delete(rows.getLong(1));
                return "done";
            });
        }
    }
}
