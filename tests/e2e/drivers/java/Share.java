import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * BOOTSTRAP TOPIC GROUP [REJECT|RELEASE FROM TO]: a share consumer that prints its records until standard input ends.
 * It accepts all but the offsets [FROM, TO).
 */
public final class Share {
    private Share() {}

    public static void main(String[] args) {
        var choosy = args.length > 3;
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0], "group.id", args[2],
                "share.acknowledgement.mode", choosy ? "explicit" : "implicit");
        try (var consumer = new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(args[1]));
            while (!Input.ended()) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    System.out.println("record " + record.partition() + " " + record.offset() + " " + record.value());
                    if (choosy) {
                        var offset = record.offset();
                        var bad = Long.parseLong(args[4]) <= offset && offset < Long.parseLong(args[5]);
                        consumer.acknowledge(record, bad ? AcknowledgeType.valueOf(args[3]) : AcknowledgeType.ACCEPT);
                    }
                }
            }
            consumer.commitSync();
        }
    }
}
