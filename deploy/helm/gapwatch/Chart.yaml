apiVersion: v2
name: gapwatch
description: A Kafka proxy that reports real data loss per consumer, with exact offsets and the cause
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [kafka, proxy, data-loss, monitoring]
