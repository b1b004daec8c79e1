// The kafka-go driver.
package main

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"

	"drivers/driver"
)

func main() {
	d := driver.New()
	config := kafka.ReaderConfig{
		Brokers: d.Brokers,
		GroupID: d.Group,
		Topic:   d.Topic,
		MaxWait: time.Second, // Closing waits for the Fetch in flight.
		// A Reader has no assignment callback, but it logs each partition that it starts to read.
		Logger: kafka.LoggerFunc(func(format string, _ ...any) {
			if strings.HasPrefix(format, "initializing kafka reader") {
				d.Assigned()
			}
		}),
	}
	if d.ClientID != "" {
		config.Dialer = &kafka.Dialer{ClientID: d.ClientID, Timeout: 10 * time.Second, DualStack: true}
	}
	if d.Latest {
		config.StartOffset = kafka.LastOffset
	}
	if d.ReadCommitted {
		config.IsolationLevel = kafka.ReadCommitted
	}

	reader := kafka.NewReader(config)
	last := map[int]kafka.Message{}
	for d.Running.Err() == nil {
		message, err := reader.FetchMessage(d.Running)
		if err != nil {
			d.Error(err)
		} else if d.Record(int32(message.Partition), message.Offset, message.Value) {
			last[message.Partition] = message
		}
	}
	if len(last) > 0 {
		d.Error(reader.CommitMessages(context.Background(), slices.Collect(maps.Values(last))...))
	}
	d.Error(reader.Close())
}
