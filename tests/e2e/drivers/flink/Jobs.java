import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.consumer.ConsumerRecord;

/** Runs one Flink job at a time, each in a MiniCluster. frameworks.py has the commands. */
public final class Jobs {
    private static final AtomicBoolean FAIL = new AtomicBoolean();

    private Jobs() {}

    public static void main(String[] args) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        JobClient job = null;
        for (String line; (line = input.readLine()) != null; System.out.println("done")) {
            var words = line.split("\t");
            var options = new HashMap<String, String>();
            for (int at = 1; at < words.length; at += 2) {
                options.put(words[at], words[at + 1]);
            }
            switch (words[0]) {
                case "start" -> job = start(options);
                case "fail" -> FAIL.set(true);
                case "savepoint" -> job.triggerSavepoint(options.get("folder"), SavepointFormatType.CANONICAL).get();
                case "stop" -> stop(job);
                default -> throw new IllegalArgumentException(line);
            }
        }
        System.exit(0);
    }

    /** Options that are not the source's own go to Flink's configuration. */
    private static JobClient start(Map<String, String> options) throws Exception {
        var source = KafkaSource.<String>builder()
                .setBootstrapServers(options.remove("bootstrap"))
                .setTopics(options.remove("topic"))
                .setStartingOffsets(switch (options.remove("offsets")) {
                    case "earliest" -> OffsetsInitializer.earliest();
                    case "latest" -> OffsetsInitializer.latest();
                    default -> OffsetsInitializer.committedOffsets();
                })
                .setDeserializer(new Printer());
        if (options.containsKey("group")) {
            source.setGroupId(options.remove("group"));
        }
        var flink = StreamExecutionEnvironment.getExecutionEnvironment(Configuration.fromMap(options));
        flink.fromSource(source.build(), WatermarkStrategy.noWatermarks(), "kafka").uid("kafka")
                .sinkTo(new DiscardingSink<>());
        return flink.executeAsync();
    }

    private static void stop(JobClient job) throws Exception {
        var ended = job.getJobExecutionResult().handle((result, failure) -> null);
        job.cancel();
        ended.get();
    }

    private static final class Printer implements KafkaRecordDeserializationSchema<String> {
        private static final long serialVersionUID = 1;

        @Override
        public void deserialize(ConsumerRecord<byte[], byte[]> record, Collector<String> out) {
            if (FAIL.getAndSet(false)) {
                throw new IllegalStateException("told to fail");
            }
            var value = new String(record.value());
            System.out.println("record " + record.partition() + " " + record.offset() + " " + value);
            out.collect(value);
        }

        @Override
        public TypeInformation<String> getProducedType() {
            return Types.STRING;
        }
    }
}
