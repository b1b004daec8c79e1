import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;

/** The end of standard input, which asks a driver to stop. */
final class Input {
    private static final Thread READER = new Thread(Input::drain);

    static {
        READER.setDaemon(true);
        READER.start();
    }

    private Input() {}

    static boolean ended() {
        return !READER.isAlive();
    }

    private static void drain() {
        try {
            System.in.transferTo(OutputStream.nullOutputStream());
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
