// franz-go members of one group; lab/members.py has the contract.
package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"drivers/driver"
)

func main() {
	leave := map[string]func(){}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); fmt.Println("done") {
		command, name, _ := strings.Cut(input.Text(), "\t")
		if command == "join" {
			leave[name] = join(os.Args[1], os.Args[2], os.Args[3], os.Args[4], name)
		} else {
			leave[name]()
		}
	}
}

// join starts a member, and returns the function that makes it leave.
func join(bootstrap, topic, group, style, name string) func() {
	options := []kgo.Opt{
		kgo.SeedBrokers(bootstrap),
		kgo.ClientID("app"),
		kgo.ConsumerGroup(group),
		kgo.ConsumeTopics(topic),
		kgo.HeartbeatInterval(500 * time.Millisecond),
		kgo.SessionTimeout(10 * time.Second),
	}
	switch style {
	case "eager":
		options = append(options, kgo.Balancers(kgo.RangeBalancer()))
	case "static":
		options = append(options, kgo.InstanceID(name))
	case "kip-848":
		options = append(options, kgo.ServerSideBalancer())
	}

	client := driver.Must(kgo.NewClient(options...))
	running, stop := context.WithCancel(context.Background())
	var polling sync.WaitGroup
	polling.Go(func() {
		defer client.Close()
		for running.Err() == nil {
			client.PollFetches(running).EachRecord(func(record *kgo.Record) {
				fmt.Println("record", record.Partition, record.Offset, "")
			})
		}
	})
	return func() {
		stop()
		polling.Wait()
	}
}
