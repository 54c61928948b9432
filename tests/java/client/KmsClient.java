public final class KmsClient {}
