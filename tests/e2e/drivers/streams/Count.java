import java.io.IOException;
import java.io.OutputStream;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;

/**
 * BOOTSTRAP APPLICATION INPUT OUTPUT STATE_DIR: counts serial numbers by their last digit, exactly once, until standard
 * input ends.
 */
public final class Count {
    private Count() {}

    public static void main(String[] args) throws IOException {
        var settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        settings.put("application.id", args[1]);
        settings.put("state.dir", args[4]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        // One output for each input.
        settings.put("statestore.cache.max.bytes", 0);
        settings.put("repartition.purge.interval.ms", 200);
        settings.put("transaction.timeout.ms", 120_000);
        // Streams does not leave its group, and a static member's successor need not wait for the session to end.
        settings.put("group.instance.id", "only");

        var builder = new StreamsBuilder();
        builder.<String, String>stream(args[2])
                .groupBy((key, serial) -> serial.substring(serial.length() - 1), Grouped.as("digits"))
                .count(Materialized.as("counts"))
                .toStream()
                .mapValues(count -> count.toString())
                .to(args[3]);
        try (var streams = new KafkaStreams(builder.build(), settings)) {
            streams.start();
            System.in.transferTo(OutputStream.nullOutputStream());
        }
    }
}
