//! The words in which `messages` describes a frame to the walker.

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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    None,
    Header,
    ClientId,
    Acks,
    Throttle,
    Error,
    SessionId,
    SessionEpoch,
    Replica,
    Isolation,
    Topics,
    ForgottenTopics,
    Topic,
    Partitions,
    Partition,
    ForgottenPartition,
    PartitionError,
    /// A fetch offset, or the timestamp that ListOffsets asks for.
    Position,
    LastFetchedEpoch,
    HighWatermark,
    LogStart,
    Aborted,
    AbortedProducer,
    AbortedFrom,
    Records,
    Diverging,
    CurrentLeader,
    /// NodeEndpoints as a tagged field.
    Endpoints,
    /// NodeEndpoints as the last plain field, with the tagged fields after it.
    Trailer,
    EndpointType,
    Node,
    Host,
    Port,
    ApiKey,
    MinVersion,
    MaxVersion,
    /// A tagged field that kafka-protocol reads as two bytes, whatever size it declares.
    Int16Tag,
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
