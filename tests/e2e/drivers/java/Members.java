import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Java members of one group; lab/members.py has the contract. */
public final class Members {
    private Members() {}

    public static void main(String[] args) throws Exception {
        var members = new HashMap<String, Member>();
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; System.out.println("done")) {
            var words = line.split("\t");
            if (words[0].equals("join")) {
                var member = new Member(args[1], settings(args[0], args[2], args[3], words[1]));
                members.put(words[1], member);
                member.start();
            } else {
                var member = members.remove(words[1]);
                member.leaving = true;
                member.join();
            }
        }
    }

    private static Map<String, Object> settings(String bootstrap, String group, String style, String name) {
        var settings = new HashMap<String, Object>(Map.of("bootstrap.servers", bootstrap, "group.id", group,
                "client.id", "app", "auto.offset.reset", "earliest"));
        if (style.equals("kip-848")) {
            settings.put("group.protocol", "consumer");
            return settings;
        }
        var assignor = style.equals("cooperative") ? CooperativeStickyAssignor.class : RangeAssignor.class;
        settings.put("partition.assignment.strategy", assignor.getName());
        settings.put("heartbeat.interval.ms", 500);
        settings.put("session.timeout.ms", 10_000);
        if (style.equals("static")) {
            settings.put("group.instance.id", name);
        }
        return settings;
    }

    private static final class Member extends Thread {
        private final String topic;
        private final Map<String, Object> settings;
        private volatile boolean leaving;

        Member(String topic, Map<String, Object> settings) {
            this.topic = topic;
            this.settings = settings;
            setDaemon(true);
        }

        @Override
        public void run() {
            try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
                consumer.subscribe(List.of(topic));
                while (!leaving) {
                    for (var record : consumer.poll(Duration.ofMillis(100))) {
                        System.out.println("record " + record.partition() + " " + record.offset() + " ");
                    }
                }
            }
        }
    }
}
