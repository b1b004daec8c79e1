// Shopify's sarama 1.38 with its defaults, under which it commits every second with OffsetCommit v1.
package main

import (
	"time"

	"github.com/Shopify/sarama"

	"drivers/driver"
)

func main() {
	d := driver.New()
	config := sarama.NewConfig()
	if d.ClientID != "" {
		config.ClientID = d.ClientID
	}
	if !d.Latest {
		config.Consumer.Offsets.Initial = sarama.OffsetOldest
	}
	if d.ReadCommitted {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}

	group := driver.Must(sarama.NewConsumerGroup(d.Brokers, d.Group, config))
	for d.Running.Err() == nil {
		if err := group.Consume(d.Running, []string{d.Topic}, handler{d}); err != nil {
			d.Error(err)
			time.Sleep(100 * time.Millisecond)
		}
	}
	d.Error(group.Close())
}

type handler struct{ *driver.Driver }

func (h handler) Setup(session sarama.ConsumerGroupSession) error {
	if len(session.Claims()[h.Topic]) > 0 {
		h.Assigned()
	}
	return nil
}

func (h handler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		if !h.Record(message.Partition, message.Offset, message.Value) {
			break
		}
		session.MarkMessage(message, "")
	}
	return nil
}

func (handler) Cleanup(sarama.ConsumerGroupSession) error { return nil }
