//! The words in which an API describes its messages to the walker. The order of fields is that of Kafka's schemas.

/// The fields of a message or of an array's element, in wire order. In a flexible version, tagged fields follow them.
pub type Layout = &'static [Field];

#[derive(Clone, Copy)]
pub struct Field {
    pub kind: Kind,
    pub role: Role,
    since: i16,
    until: i16,
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// A big-endian integer of this many bytes.
    Int(u8),
    Uuid,
    String,
    /// Keeps its int16 length in flexible versions.
    ClassicString,
    Bytes,
    Int32s,
    /// One nested structure.
    Struct(Layout),
    /// A structure that may be null. It reads as an array of one.
    Optional(Layout),
    /// An array of structures.
    Array(Layout),
    /// An array of bare values, which have no tagged fields.
    List(Layout),
    /// A tagged field of interest. Others are skipped.
    Tag(u32),
    /// All that is left of the frame.
    Rest,
    /// The walk ends here: what follows is of no interest.
    Stop,
}

/// What a field means to its reader. The walker passes over a field without a role in silence.
///
/// In a message that is read whole, an array needs a role if any field in it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    None,
    Header,
    ClientId,
    Throttle,
    Error,
    PartitionError,

    // Topics and their logs.
    Topics,
    Topic,
    TopicId,
    Partitions,
    Partition,
    Offset,
    Lag,
    Offsets,
    Leader,
    LeaderEpoch,
    CurrentLeader,
    HighWatermark,
    LastStable,
    LogStart,
    Records,
    Configs,
    Config,
    Value,
    ResourceType,
    ValidateOnly,

    // Reading.
    SessionId,
    SessionEpoch,
    Replica,
    Isolation,
    ForgottenTopics,
    ForgottenPartition,
    /// A fetch offset, or the timestamp that ListOffsets asks for.
    Position,
    LastFetchedEpoch,
    Aborted,
    AbortedProducer,
    AbortedFrom,
    Diverging,

    // Writing.
    Acks,
    TransactionalId,
    Producer,
    ProducerEpoch,
    Committed,

    // Groups.
    Groups,
    Group,
    KeyType,
    Members,
    Member,
    Instance,
    /// Or a member epoch.
    Generation,
    SessionTimeout,
    ProtocolType,
    Protocols,
    Subscription,
    Assignment,
    Topology,
    Subtopologies,
    Subtopology,
    Patterns,
    ChangelogTopics,
    RepartitionTopics,

    // Share groups.
    Acknowledgements,
    AcknowledgeError,
    Dispositions,
    FirstOffset,
    LastOffset,
    Deliveries,

    // Brokers.
    Cluster,
    Brokers,
    /// NodeEndpoints as a tagged field.
    Endpoints,
    /// NodeEndpoints as the last plain field, with the tagged fields after it.
    Trailer,
    EndpointType,
    Node,
    Host,
    Port,

    // The opening of a connection.
    Library,
    ApiKey,
    MinVersion,
    MaxVersion,
    Mechanism,
    Token,
}

pub const INT8: Field = Field::new(Kind::Int(1));
pub const INT16: Field = Field::new(Kind::Int(2));
pub const INT32: Field = Field::new(Kind::Int(4));
pub const INT64: Field = Field::new(Kind::Int(8));
pub const UUID: Field = Field::new(Kind::Uuid);
pub const STRING: Field = Field::new(Kind::String);
pub const BYTES: Field = Field::new(Kind::Bytes);
pub const INT32S: Field = Field::new(Kind::Int32s);
pub const STOP: Field = Field::new(Kind::Stop);

pub const TOPIC: Field = STRING.is(Role::Topic);
pub const TOPIC_ID: Field = UUID.is(Role::TopicId);
pub const PARTITION: Field = INT32.is(Role::Partition);
pub const ERROR: Field = INT16.is(Role::Error);
pub const OFFSET: Field = INT64.is(Role::Offset);
pub const LEADER_EPOCH: Field = INT32.is(Role::LeaderEpoch);
pub const RECORDS: Field = BYTES.is(Role::Records);
pub const GROUP: Field = STRING.is(Role::Group);
pub const MEMBER: Field = STRING.is(Role::Member);
pub const GENERATION: Field = INT32.is(Role::Generation);
pub const NODE: Field = INT32.is(Role::Node);
pub const HOST: Field = STRING.is(Role::Host);
pub const PORT: Field = INT32.is(Role::Port);

/// What follows the correlation id.
pub const REQUEST_HEADER: Layout = &[Field::new(Kind::ClassicString).is(Role::ClientId)];
pub const RESPONSE_HEADER: Layout = &[];

pub const fn topics(element: Layout) -> Field {
    array(element).is(Role::Topics)
}

pub const fn partitions(element: Layout) -> Field {
    array(element).is(Role::Partitions)
}

pub const fn optional(fields: Layout) -> Field {
    Field::new(Kind::Optional(fields))
}

pub const fn array(element: Layout) -> Field {
    Field::new(Kind::Array(element))
}

pub const fn list(element: Layout) -> Field {
    Field::new(Kind::List(element))
}

pub const fn tag(number: u32, role: Role) -> Field {
    Field::new(Kind::Tag(number)).is(role)
}

impl Field {
    pub const fn new(kind: Kind) -> Self {
        Self { kind, role: Role::None, since: 0, until: i16::MAX }
    }

    pub const fn is(self, role: Role) -> Self {
        Self { role, ..self }
    }

    pub const fn since(self, since: i16) -> Self {
        Self { since, ..self }
    }

    /// The last version that has the field.
    pub const fn until(self, until: i16) -> Self {
        Self { until, ..self }
    }

    pub fn is_in(&self, version: i16) -> bool {
        self.since <= version && version <= self.until
    }
}

/// A message version, and whether it has compact lengths and tagged fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    pub number: i16,
    pub flexible: bool,
}

impl Version {
    pub const ZERO: Self = Self { number: 0, flexible: false };
}
