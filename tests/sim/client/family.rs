//! How the client libraries differ on the wire, as measured against real brokers.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Java,
    /// Java with the consumer protocol of KIP-848.
    Java848,
    Librdkafka,
    KafkaPython,
    Aiokafka,
    Sarama,
    FranzGo,
    KafkaGo,
    KafkaJs,
}

/// After gapwatch's ApiVersions ceiling.
#[derive(Clone, Copy, Debug)]
pub struct Versions {
    pub fetch: i16,
    pub list_offsets: i16,
    pub offset_commit: i16,
    pub offset_fetch: i16,
    pub metadata: i16,
    pub find_coordinator: i16,
    pub join_group: i16,
}

/// Which of a client's connections to a broker carries a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Bootstrap,
    Main,
    Group,
    Fetch,
    Partition(usize),
    Producer,
}

use Family::*;

impl Family {
    pub const ALL: [Self; 9] = [Java, Java848, Librdkafka, KafkaPython, Aiokafka, Sarama, FranzGo, KafkaGo, KafkaJs];

    pub fn versions(self) -> Versions {
        let [fetch, list_offsets, offset_commit, offset_fetch, metadata, find_coordinator, join_group] = match self {
            Java => [18, 10, 9, 9, 13, 6, 9],
            Java848 | FranzGo => [18, 10, 10, 10, 13, 6, 9],
            Librdkafka => [16, 7, 9, 9, 13, 2, 5],
            KafkaPython => [12, 10, 8, 8, 13, 3, 7],
            Aiokafka => [11, 3, 3, 3, 5, 1, 5],
            Sarama => [12, 6, 8, 8, 11, 2, 5],
            KafkaGo => [10, 1, 2, 1, 6, 0, 1],
            KafkaJs => [11, 3, 5, 4, 6, 2, 5],
        };
        Versions { fetch, list_offsets, offset_commit, offset_fetch, metadata, find_coordinator, join_group }
    }

    pub fn default_client_id(self, group: Option<&str>) -> String {
        match self {
            Java | Java848 => return format!("consumer-{}-1", group.unwrap_or("null")),
            Librdkafka => "rdkafka",
            KafkaPython => "kafka-python",
            Aiokafka => "aiokafka",
            Sarama => "sarama",
            FranzGo => "kgo",
            KafkaGo => "kafka-go",
            KafkaJs => "kafkajs",
        }
        .to_owned()
    }

    /// As ApiVersions names it, from v3 on.
    pub fn library(self) -> Option<&'static str> {
        match self {
            Java | Java848 => Some("apache-kafka-java"),
            Librdkafka => Some("librdkafka"),
            KafkaPython => Some("kafka-python"),
            Sarama => Some("sarama"),
            FranzGo => Some("kgo"),
            Aiokafka | KafkaGo | KafkaJs => None,
        }
    }

    pub fn can_cooperate(self) -> bool {
        matches!(self, Java | Java848 | Librdkafka | FranzGo)
    }

    pub fn fetch_lane(self, place: usize) -> Lane {
        match self {
            KafkaGo => Lane::Partition(place),
            FranzGo | KafkaJs => Lane::Fetch,
            _ => Lane::Main,
        }
    }

    /// For ListOffsets and OffsetForLeaderEpoch.
    pub fn query_lane(self, place: usize) -> Lane {
        if self == KafkaGo { Lane::Partition(place) } else { Lane::Main }
    }

    pub fn join_lane(self) -> Lane {
        if self == FranzGo { Lane::Group } else { self.group_lane() }
    }

    /// For heartbeats, OffsetFetch and OffsetCommit.
    pub fn group_lane(self) -> Lane {
        if matches!(self, Sarama | FranzGo | KafkaJs) { Lane::Main } else { Lane::Group }
    }

    pub fn is_java(self) -> bool {
        matches!(self, Java | Java848)
    }

    pub fn uses_sessions(self) -> bool {
        matches!(self, Java | Java848 | KafkaPython | FranzGo)
    }

    pub fn states_leader_epoch(self) -> bool {
        !matches!(self, Aiokafka | KafkaGo | KafkaJs)
    }

    /// It sends OffsetForLeaderEpoch after a leader change.
    pub fn validates(self) -> bool {
        matches!(self, Java | Java848 | Librdkafka | KafkaPython | FranzGo)
    }

    /// It compares its offset with the log's bounds first, and so never opens with a Fetch that would fail.
    pub fn checks_bounds(self) -> bool {
        matches!(self, Sarama | KafkaGo)
    }

    pub fn trusts_a_followers_error(self) -> bool {
        matches!(self, Aiokafka | KafkaJs | Sarama)
    }

    /// It goes on from its last record, not from the end of the last batch.
    pub fn steps_by_record(self) -> bool {
        matches!(self, Sarama | KafkaJs)
    }

    /// Its automatic commit stores the position, also after a reset that no record has followed.
    pub fn commits_its_position(self) -> bool {
        matches!(self, Java | Java848 | KafkaPython | Aiokafka)
    }
}
