import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.security.PrivilegedExceptionAction;
import java.util.Arrays;
import java.util.Base64;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.crypto.key.KeyProvider;
import org.apache.hadoop.crypto.key.KeyProviderCryptoExtension;
import org.apache.hadoop.crypto.key.KeyProviderCryptoExtension.EncryptedKeyVersion;
import org.apache.hadoop.crypto.key.KeyProviderFactory;
import org.apache.hadoop.security.UserGroupInformation;

/**
 * Hadoop's own KMS client, driven by lines of "USER COMMAND ARGUMENT...". Each gets one line back,
 * "ok ..." or "error ...". The arguments are a provider URI and any NAME=VALUE settings.
 */
public final class KmsClient {
  private static final Configuration CONFIGURATION = new Configuration();
  private static final Map<String, KeyProviderCryptoExtension> PROVIDERS = new ConcurrentHashMap<>();
  private static URI uri;
  private static Load load;

  public static void main(String[] args) throws Exception {
    uri = new URI(args[0]);
    for (String setting : Arrays.copyOfRange(args, 1, args.length)) {
      CONFIGURATION.set(setting.split("=")[0], setting.split("=")[1]);
    }
    BufferedReader lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = lines.readLine(); line != null; line = lines.readLine()) {
      String[] words = line.split(" ");
      try {
        System.out.println("ok " + as(words[0], () -> run(words)));
      } catch (Exception error) {
        System.out.println("error " + oneLine(error));
      }
    }
    System.exit(0);
  }

  private static String run(String[] words) throws Exception {
    if (!PROVIDERS.containsKey(words[0])) {
      KeyProvider plain = KeyProviderFactory.get(uri, CONFIGURATION);
      PROVIDERS.put(words[0], KeyProviderCryptoExtension.createKeyProviderCryptoExtension(plain));
    }
    KeyProviderCryptoExtension provider = PROVIDERS.get(words[0]);
    switch (words[1]) {
      case "create":
        return provider.createKey(words[2], new KeyProvider.Options(CONFIGURATION)).getVersionName();
      case "roll":
        return provider.rollNewVersion(words[2]).getVersionName();
      case "delete":
        provider.deleteKey(words[2]);
        return "";
      case "list":
        return String.join(" ", provider.getKeys());
      case "load":
        byte[] iv = Base64.getUrlDecoder().decode(words[3]);
        byte[] material = Base64.getUrlDecoder().decode(words[4]);
        EncryptedKeyVersion key = EncryptedKeyVersion.createForDecryption(words[2].split("@")[0], words[2], iv, material);
        load = new Load(words[0], provider, key, Base64.getUrlDecoder().decode(words[5]));
        return "";
      case "figures":
        return load.figures();
      case "stop":
        load.running = false;
        return "";
      default:
        throw new IllegalArgumentException("no command " + words[1]);
    }
  }

  private static <T> T as(String user, PrivilegedExceptionAction<T> action) throws Exception {
    return UserGroupInformation.createRemoteUser(user).doAs(action);
  }

  private static String oneLine(Exception error) {
    return error.toString().replace('\n', ' ');
  }

  /** Decrypts one data key over and over. A wrong plaintext counts as a failure. */
  private static final class Load {
    private static final int THREADS = 8;
    private static final int PAUSE_MILLIS = 40;

    volatile boolean running = true;
    private final AtomicLong succeeded = new AtomicLong();
    private final AtomicLong failed = new AtomicLong();
    private final AtomicLong longestNanos = new AtomicLong();
    private final AtomicReference<String> firstError = new AtomicReference<>("");
    private final Map<Thread, Long> waitingSince = new ConcurrentHashMap<>();

    Load(String user, KeyProviderCryptoExtension provider, EncryptedKeyVersion key, byte[] plaintext) {
      PrivilegedExceptionAction<Void> decrypt = () -> {
        if (!Arrays.equals(provider.decryptEncryptedKey(key).getMaterial(), plaintext)) {
          throw new IllegalStateException("wrong plaintext");
        }
        return null;
      };
      for (int i = 0; i < THREADS; i++) {
        new Thread(() -> repeat(user, decrypt)).start();
      }
    }

    private void repeat(String user, PrivilegedExceptionAction<Void> decrypt) {
      while (running) {
        waitingSince.put(Thread.currentThread(), System.nanoTime());
        try {
          as(user, decrypt);
          succeeded.incrementAndGet();
        } catch (Exception error) {
          failed.incrementAndGet();
          firstError.compareAndSet("", oneLine(error));
        }
        longestNanos.accumulateAndGet(System.nanoTime() - waitingSince.remove(Thread.currentThread()), Math::max);
        java.util.concurrent.locks.LockSupport.parkNanos(PAUSE_MILLIS * 1_000_000L);
      }
    }

    /** Successes, failures, requests still waiting, and the longest wait since the last call. */
    String figures() {
      long longest = longestNanos.getAndSet(0);
      int waiting = 0;
      for (long since : waitingSince.values()) {
        long waited = System.nanoTime() - since;
        longest = Math.max(longest, waited);
        waiting += waited > 1_000_000_000L ? 1 : 0;
      }
      return succeeded.getAndSet(0) + " " + failed.getAndSet(0) + " " + waiting + " " + longest / 1_000_000 + " "
          + firstError.getAndSet("");
    }
  }
}
