import java.io.IOException;
import java.io.OutputStream;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;

/** BOOTSTRAP TOPIC APPLICATION STATE_DIR: reads on the Streams group protocol, and leaves when standard input ends. */
public final class Print {
    private Print() {}

    public static void main(String[] args) throws IOException {
        var settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        settings.put("application.id", args[2]);
        settings.put("state.dir", args[3]);
        settings.put("group.protocol", "streams");
        settings.put("commit.interval.ms", 100);

        var builder = new StreamsBuilder();
        builder.stream(args[1], Consumed.with(Serdes.String(), Serdes.String()))
                .foreach((key, serial) -> System.out.println("record 0 " + serial + " " + serial));
        var streams = new KafkaStreams(builder.build(), settings);
        streams.start();
        System.in.transferTo(OutputStream.nullOutputStream());
        streams.close(CloseOptions.groupMembershipOperation(CloseOptions.GroupMembershipOperation.LEAVE_GROUP));
    }
}
