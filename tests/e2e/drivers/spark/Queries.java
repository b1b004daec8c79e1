import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.HashMap;
import java.util.Map;
import org.apache.spark.api.java.function.VoidFunction2;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.streaming.StreamingQuery;
import org.apache.spark.sql.streaming.StreamingQueryException;
import org.apache.spark.sql.streaming.Trigger;

/** MASTER: a Spark application that runs one streaming query at a time. frameworks.py has the commands. */
public final class Queries {
    private Queries() {}

    public static void main(String[] args) throws Exception {
        var spark = SparkSession.builder().master(args[0]).appName("lab").getOrCreate();
        spark.sparkContext().setLogLevel("ERROR");
        var input = new BufferedReader(new InputStreamReader(System.in));
        StreamingQuery query = null;
        for (String line; (line = input.readLine()) != null; System.out.println("done")) {
            var words = line.split("\t");
            var options = new HashMap<String, String>();
            for (int at = 1; at < words.length; at += 2) {
                options.put(words[at], words[at + 1]);
            }
            switch (words[0]) {
                case "start" -> query = start(spark, options);
                case "settle" -> query.processAllAvailable();
                case "stop" -> query.stop();
                default -> throw new IllegalArgumentException(line);
            }
        }
        spark.stop();
    }

    private static StreamingQuery start(SparkSession spark, Map<String, String> options) throws Exception {
        var checkpoint = options.remove("checkpoint");
        var query = spark.readStream().format("kafka").options(options).load()
                .selectExpr("concat_ws(' ', 'record', partition, offset, cast(value as string))")
                .writeStream()
                .option("checkpointLocation", checkpoint)
                .trigger(Trigger.ProcessingTime(500))
                .foreachBatch((VoidFunction2<Dataset<Row>, Long>) (batch, id) ->
                        batch.collectAsList().forEach(row -> System.out.println(row.getString(0))))
                .start();
        new Thread(() -> {
            try {
                query.awaitTermination();
            } catch (StreamingQueryException failure) {
                System.out.println("error " + failure.getMessage().replace('\n', ' '));
            }
        }).start();
        return query;
    }
}
