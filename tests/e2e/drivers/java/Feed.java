import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** BOOTSTRAP TOPIC: writes serial numbers until standard input ends, and prints each one that is acknowledged. */
public final class Feed {
    private Feed() {}

    public static void main(String[] args) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0]);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (long serial = 0; !Input.ended(); serial++) {
                var written = producer.send(new ProducerRecord<>(args[1], Long.toString(serial))).get();
                System.out.println("record " + written.partition() + " " + written.offset() + " " + serial);
                Thread.sleep(20);
            }
        }
    }
}
