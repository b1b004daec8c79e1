import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * BOOTSTRAP TOPIC CA WORK_MS: reads partitions 0 and 1 over TLS with `assign`, and works that long on each record of
 * partition 0. With no group there is no heartbeat thread, so its handshakes move only inside `poll`.
 */
public final class Slow {
    private Slow() {}

    public static void main(String[] args) throws InterruptedException {
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0], "security.protocol", "SSL",
                "ssl.truststore.type", "PEM", "ssl.truststore.location", args[2], "auto.offset.reset", "earliest",
                "max.poll.records", 1, "max.partition.fetch.bytes", 1);
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.assign(List.of(new TopicPartition(args[1], 0), new TopicPartition(args[1], 1)));
            while (!Input.ended()) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    System.out.println("record " + record.partition() + " " + record.offset() + " " + record.value());
                    Thread.sleep(record.partition() == 0 ? Long.parseLong(args[3]) : 0);
                }
            }
        }
    }
}
