import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.StringReader;
import java.io.StringWriter;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.Statement;
import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.ZooDefs;
import org.apache.zookeeper.ZooKeeper;
import org.postgresql.PGConnection;
import org.postgresql.copy.CopyManager;

/**
 * Real pgjdbc and ZooKeeper clients. Reads "ID VERB NAME ARGUMENT" lines, runs each on a thread of
 * its own, and answers "ID ok|error MICROSECONDS TEXT".
 */
public final class Clients {
  private static final Map<String, Connection> DATABASES = new ConcurrentHashMap<>();
  private static final Map<String, ZooKeeper> ENSEMBLES = new ConcurrentHashMap<>();

  public static void main(String[] arguments) throws Exception {
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, "UTF-8"));
    for (String line; (line = input.readLine()) != null; ) {
      String[] words = line.split(" ", 4);
      new Thread(() -> answer(words)).start();
    }
    System.exit(0);
  }

  private static void answer(String[] words) {
    long began = System.nanoTime();
    String outcome = "ok";
    Object text;
    try {
      text = run(words[1], words[2], words.length > 3 ? words[3] : "");
    } catch (Exception error) {
      outcome = "error";
      text = error;
    }
    long micros = (System.nanoTime() - began) / 1000;
    System.out.println(words[0] + " " + outcome + " " + micros + " " + String.valueOf(text).replace('\n', ' '));
  }

  private static Object run(String verb, String name, String argument) throws Exception {
    Connection database = DATABASES.get(name);
    ZooKeeper ensemble = ENSEMBLES.get(name);
    switch (verb) {
      case "open":
        DATABASES.put(name, DriverManager.getConnection(argument));
        return "";
      case "sql":
        try (Statement statement = database.createStatement()) {
          return statement.execute(argument) ? first(statement.getResultSet()) : "";
        }
      case "upload":
        try (PreparedStatement statement = database.prepareStatement("SELECT length(?)")) {
          statement.setBytes(1, new byte[Integer.parseInt(argument)]);
          return first(statement.executeQuery());
        }
      case "cancel":
        database.unwrap(PGConnection.class).cancelQuery();
        return "";
      case "copy":
        return copyBothWays(database.unwrap(PGConnection.class).getCopyAPI(), argument);
      case "batch":
        try (PreparedStatement statement = database.prepareStatement(argument)) {
          for (int row = 0; row < 5000; row++) {
            statement.setInt(1, row);
            statement.addBatch();
          }
          return Arrays.stream(statement.executeBatch()).sum();
        }
      case "join":
        ENSEMBLES.put(name, new ZooKeeper(argument, 30_000, event -> {}));
        return "";
      case "claim":
        return ensemble.create(argument, new byte[0], ZooDefs.Ids.OPEN_ACL_UNSAFE, CreateMode.EPHEMERAL);
      case "owner":
        return "0x" + Long.toHexString(ensemble.exists(argument, false).getEphemeralOwner());
      case "whoami":
        return ensemble.whoAmI().stream().map(who -> who.getAuthScheme()).collect(Collectors.joining(" "));
      default:
        throw new IllegalArgumentException(verb);
    }
  }

  private static String first(ResultSet rows) throws Exception {
    return rows.next() ? rows.getString(1) : "";
  }

  private static boolean copyBothWays(CopyManager copier, String table) throws Exception {
    String rows = IntStream.range(0, 200_000).mapToObj(row -> row + "\n").collect(Collectors.joining());
    copier.copyIn("COPY " + table + " FROM STDIN", new StringReader(rows));
    StringWriter back = new StringWriter();
    copier.copyOut("COPY (SELECT * FROM " + table + " ORDER BY 1) TO STDOUT", back);
    return rows.equals(back.toString());
  }
}
