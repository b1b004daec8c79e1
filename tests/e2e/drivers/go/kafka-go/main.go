// The kafka-go driver.
package main

import (
	"context"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"

	"drivers/driver"
)

// patient is a connection whose reads never time out. Scenarios freeze the process, and whether it then meets its
// deadline or its answer first would be chance.
type patient struct{ net.Conn }

func (patient) SetReadDeadline(time.Time) error { return nil }

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return patient{conn}, nil
}

func main() {
	d := driver.New()
	config := kafka.ReaderConfig{
		Brokers: d.Brokers,
		GroupID: d.Group,
		Topic:   d.Topic,
		MaxWait: time.Second, // Closing waits for the Fetch in flight.
		Dialer:  &kafka.Dialer{ClientID: d.ClientID, Timeout: 10 * time.Second, DialFunc: dial},
		// A Reader has no assignment callback, but it logs each partition that it starts to read.
		Logger: kafka.LoggerFunc(func(format string, _ ...any) {
			if strings.HasPrefix(format, "initializing kafka reader") {
				d.Assigned()
			}
		}),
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
