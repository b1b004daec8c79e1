//! The APIs that describe the cluster and its topics.

use gapwatch::event::{Body, CleanupPolicy, Metadata, PartitionLeader, TopicMetadata};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::{APIS, Dice, Sample, text};
use crate::rig::route;

fn routed(node: BrokerId) -> (StrBytes, i32) {
    let address = route(node.0 as u32);
    (text(&address.host), address.port.into())
}

fn node(dice: &mut Dice) -> BrokerId {
    dice.rng.i32(0..9).into()
}

pub fn metadata(dice: &mut Dice) -> Sample {
    use metadata_response::{MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic};

    let broker = |dice: &mut Dice| {
        let (host, rack) = (dice.word(), dice.maybe_word());
        build!(dice, MetadataResponseBroker, node_id = node(dice), host = host, port = 9092, rack[1..] = rack)
    };
    let mut response = build!(
        dice,
        MetadataResponse,
        brokers = dice.some(broker),
        cluster_id[2..] = dice.maybe_word(),
        error_code[13..] = dice.error(),
    );
    let mut topics = Vec::new();
    for topic in dice.topics() {
        let (mut partitions, mut leaders) = (Vec::new(), Vec::new());
        for &partition in &topic.partitions {
            let (leader, epoch) = (dice.pick(&[None, Some(0), Some(3)]), (dice.version >= 7).then_some(12));
            leaders.push(PartitionLeader { partition, leader, epoch });
            partitions.push(build!(
                dice,
                MetadataResponsePartition,
                error_code = if leader.is_some() { 0 } else { 5 },
                partition_index = partition as i32,
                leader_id = leader.map_or(-1, |leader| leader as i32).into(),
                leader_epoch[7..] = 12,
                replica_nodes = dice.some(node),
                isr_nodes = dice.some(node),
                offline_replicas[5..] = dice.some(node),
            ));
        }
        let (error, name) = (dice.pick(&[0, 0, 0, 3, 29]), topic.name.clone());
        match error {
            0 => topics.push(TopicMetadata { name, id: (dice.version >= 10).then_some(topic.id), partitions: leaders }),
            3 => topics.push(TopicMetadata { name, id: None, partitions: Vec::new() }),
            _ => {}
        }
        response.topics.push(build!(
            dice,
            MetadataResponseTopic,
            error_code = error,
            name = Some(topic.name()),
            topic_id[10..] = topic.uuid(),
            partitions = partitions,
        ));
    }
    let mut forwarded = response.clone();
    forwarded.brokers.iter_mut().for_each(|broker| (broker.host, broker.port) = routed(broker.node_id));
    let cluster = response.cluster_id.as_deref().map(Into::into);
    let body = (response.error_code == 0).then_some(Body::Metadata(Metadata { cluster, topics }));
    dice.rewritten(&MetadataRequest::default(), &response, &forwarded, body)
}

pub fn describe_cluster(dice: &mut Dice) -> Sample {
    use describe_cluster_response::DescribeClusterBroker;

    let brokers = dice.some(|dice| {
        let (host, rack) = (dice.word(), dice.maybe_word());
        build!(dice, DescribeClusterBroker, broker_id = node(dice), host = host, port = 9092, rack = rack)
    });
    let (kind, id) = (dice.pick(&[1, 1, 2]), dice.word());
    let response = build!(dice, DescribeClusterResponse, endpoint_type[1..] = kind, cluster_id = id, brokers = brokers);
    let mut forwarded = response.clone();
    // Type 2 lists controllers.
    if response.endpoint_type == 1 {
        forwarded.brokers.iter_mut().for_each(|broker| (broker.host, broker.port) = routed(broker.broker_id));
    }
    dice.rewritten(&DescribeClusterRequest::default(), &response, &forwarded, None)
}

pub fn find_coordinator(dice: &mut Dice) -> Sample {
    use find_coordinator_response::Coordinator;

    let keys = if dice.version < 4 { vec![dice.word()] } else { dice.some(Dice::word) };
    let request = build!(
        dice,
        FindCoordinatorRequest,
        key[..4] = keys[0].clone(),
        key_type[1..] = dice.pick(&[0, 0, 1]),
        coordinator_keys[4..] = keys.clone(),
    );
    let coordinator = |dice: &mut Dice| match dice.one_in(4) {
        true => build!(dice, Coordinator, node_id = (-1).into(), port = -1, error_code = 15),
        false => build!(dice, Coordinator, key = dice.word(), node_id = node(dice), host = dice.word(), port = 9092),
    };
    let only = coordinator(dice);
    let response = build!(
        dice,
        FindCoordinatorResponse,
        error_code[..4] = only.error_code,
        error_message[1..4] = dice.maybe_word(),
        node_id[..4] = only.node_id,
        host[..4] = only.host,
        port[..4] = only.port,
        coordinators[4..] = dice.some(coordinator),
    );
    let mut forwarded = response.clone();
    if dice.version < 4 && response.error_code == 0 {
        (forwarded.host, forwarded.port) = routed(response.node_id);
    }
    for found in forwarded.coordinators.iter_mut().filter(|found| found.error_code == 0) {
        (found.host, found.port) = routed(found.node_id);
    }
    let groups = Body::FoundCoordinator(keys.iter().map(|key| key.as_str().into()).collect());
    dice.rewritten(&request, &response, &forwarded, (request.key_type == 0 && !keys.is_empty()).then_some(groups))
}

pub fn api_versions(dice: &mut Dice) -> Sample {
    use api_versions_response::{ApiVersion, SupportedFeatureKey};

    let offered = (0..30).map(|_| {
        build!(dice, ApiVersion, api_key = dice.rng.i16(0..100), max_version = dice.rng.i16(0..25), min_version = 0)
    });
    let offered = offered.collect();
    let features = dice.some(|dice| build!(dice, SupportedFeatureKey, name = dice.word()));
    let response = build!(dice, ApiVersionsResponse, api_keys = offered, supported_features[3..] = features);
    let mut forwarded = response.clone();
    for api in &mut forwarded.api_keys {
        if let Some((_, max, ..)) = APIS.iter().find(|(key, ..)| *key == api.api_key) {
            api.max_version = api.max_version.min(*max);
        }
    }
    let request = build!(dice, ApiVersionsRequest, client_software_name[3..] = dice.word());
    dice.rewritten(&request, &response, &forwarded, None)
}

/// A value of `cleanup.policy`, or none, and whether it compacts.
fn policy(dice: &mut Dice) -> (Option<StrBytes>, Option<bool>) {
    let policy = dice.pick(&[None, Some(("delete", false)), Some(("compact", true)), Some(("delete, compact", true))]);
    policy.map(|(value, compacts)| (text(value), compacts)).unzip()
}

pub fn create_topics(dice: &mut Dice) -> Sample {
    use create_topics_request::{CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig};
    use create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};

    let mut request = build!(dice, CreateTopicsRequest, validate_only = dice.one_in(6));
    let (mut response, mut policies) = (build!(dice, CreateTopicsResponse), Vec::new());
    for topic in dice.topics() {
        let ((stated, compacts), (listed, listed_compacts)) = (policy(dice), policy(dice));
        let configs = vec![
            build!(dice, CreatableTopicConfig, name = dice.word(), value = Some(text("compact"))),
            build!(dice, CreatableTopicConfig, name = text("cleanup.policy"), value = stated),
        ];
        let assignments = dice.some(|dice| build!(dice, CreatableReplicaAssignment, broker_ids = dice.some(node)));
        let name = topic.name();
        request.topics.push(build!(dice, CreatableTopic, name = name, assignments = assignments, configs = configs));
        let config = |value| CreatableTopicConfigs::default().with_name(text("cleanup.policy")).with_value(Some(value));
        let result = build!(
            dice,
            CreatableTopicResult,
            name = topic.name(),
            topic_id[7..] = topic.uuid(),
            error_code = dice.error(),
            error_message = dice.maybe_word(),
            topic_config_error_code[5..] = dice.error(),
            configs[5..] = listed.map(|value| vec![config(value)]),
        );
        let compacts = listed_compacts.filter(|_| dice.version >= 5).or(compacts).filter(|_| result.error_code == 0);
        let id = (dice.version >= 7).then_some(topic.id);
        policies.extend(compacts.map(|compacts| CleanupPolicy { topic: topic.name, id, compacts, is_created: true }));
        response.topics.push(result);
    }
    let body = (!request.validate_only && !policies.is_empty()).then_some(Body::CleanupPolicies(policies));
    dice.sample(&request, &response, body)
}

pub fn describe_configs(dice: &mut Dice) -> Sample {
    use describe_configs_response::{DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym};

    let (mut response, mut policies) = (build!(dice, DescribeConfigsResponse), Vec::new());
    for topic in dice.topics() {
        let (value, compacts) = policy(dice);
        let configs = [(dice.word(), Some(text("compact"))), (text("cleanup.policy"), value)].map(|(name, value)| {
            build!(
                dice,
                DescribeConfigsResourceResult,
                name = name,
                value = value,
                synonyms = dice.some(|dice| build!(dice, DescribeConfigsSynonym, value = dice.maybe_word())),
                documentation[3..] = dice.maybe_word(),
            )
        });
        let result = build!(
            dice,
            DescribeConfigsResult,
            error_code = dice.error(),
            resource_type = dice.pick(&[2, 2, 2, 4]),
            resource_name = text(&topic.name),
            configs = configs.into(),
        );
        let compacts = compacts.filter(|_| (result.error_code, result.resource_type) == (0, 2));
        policies.extend(compacts.map(|compacts| CleanupPolicy {
            topic: topic.name,
            id: None,
            compacts,
            is_created: false,
        }));
        response.results.push(result);
    }
    let body = (!policies.is_empty()).then_some(Body::CleanupPolicies(policies));
    dice.sample(&DescribeConfigsRequest::default(), &response, body)
}
