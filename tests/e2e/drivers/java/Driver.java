import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Properties;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** The Java driver; clients.py has the contract. The system property group.protocol picks the group protocol. */
public final class Driver implements ConsumerRebalanceListener {
    private final Map<TopicPartition, OffsetAndMetadata> next = new HashMap<>();
    private final long count;
    private final long idleNanos;
    private long handled;
    private boolean assigned;
    private long activeAt;

    private Driver(long count, long idleMillis) {
        this.count = count;
        this.idleNanos = Duration.ofMillis(idleMillis).toNanos();
    }

    public static void main(String[] args) {
        var settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        settings.put("group.id", args[2]);
        settings.put("group.protocol", System.getProperty("group.protocol"));
        if (!args[3].equals("-")) {
            settings.put("client.id", args[3]);
        }
        settings.put("auto.offset.reset", args[4]);
        settings.put("isolation.level", "read_" + args[5]);
        var autoCommitMillis = System.getenv("LAB_AUTO_COMMIT_MS");
        settings.put("enable.auto.commit", autoCommitMillis != null);
        if (autoCommitMillis != null) {
            settings.put("auto.commit.interval.ms", autoCommitMillis);
        }

        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            new Driver(Long.parseLong(args[6]), Long.parseLong(args[7])).run(consumer, args[1]);
        }
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        if (!assigned && !partitions.isEmpty()) {
            assigned = true;
            activeAt = System.nanoTime();
            System.out.println("assigned");
        }
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {}

    private void run(KafkaConsumer<String, String> consumer, String topic) {
        consumer.subscribe(List.of(topic), this);
        while (!Input.ended() && !full() && !(assigned && System.nanoTime() - activeAt > idleNanos)) {
            reporting(() -> consumer.poll(Duration.ofMillis(100)).forEach(this::handle));
        }
        if (!next.isEmpty()) {
            reporting(() -> consumer.commitSync(next));
        }
    }

    private void handle(ConsumerRecord<String, String> record) {
        if (full()) {
            return;
        }
        System.out.println(
                "record " + record.partition() + " " + record.offset() + " " + Objects.toString(record.value(), ""));
        next.put(new TopicPartition(record.topic(), record.partition()),
                new OffsetAndMetadata(record.offset() + 1, record.leaderEpoch(), ""));
        handled++;
        activeAt = System.nanoTime();
    }

    private boolean full() {
        return count > 0 && handled >= count;
    }

    private static void reporting(Runnable call) {
        try {
            call.run();
        } catch (KafkaException error) {
            System.out.println("error " + error.toString().replace('\n', ' '));
        }
    }
}
