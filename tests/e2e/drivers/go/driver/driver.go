// Package driver is what the Go drivers share: arguments, output and when to stop. clients.py has the contract.
package driver

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"
)

// Driver is safe for concurrent use.
type Driver struct {
	Brokers       []string
	Topic, Group  string
	ClientID      string // Empty for the library's default.
	Latest        bool
	ReadCommitted bool
	Running       context.Context // Ends when the driver should stop.

	stop  context.CancelFunc
	count int
	idle  time.Duration

	mutex     sync.Mutex
	handled   int
	idleTimer *time.Timer
}

// New reads the command line.
func New() *Driver {
	if len(os.Args) != 9 {
		log.Fatal("arguments: BOOTSTRAP TOPIC GROUP CLIENT_ID RESET ISOLATION COUNT IDLE_MS")
	}
	d := &Driver{
		Brokers:       strings.Split(os.Args[1], ","),
		Topic:         os.Args[2],
		Group:         os.Args[3],
		Latest:        os.Args[5] == "latest",
		ReadCommitted: os.Args[6] == "committed",
		count:         Must(strconv.Atoi(os.Args[7])),
		idle:          time.Duration(Must(strconv.Atoi(os.Args[8]))) * time.Millisecond,
	}
	if os.Args[4] != "-" {
		d.ClientID = os.Args[4]
	}
	d.Running, d.stop = context.WithCancel(context.Background())
	go func() {
		Must(io.Copy(io.Discard, os.Stdin))
		d.stop()
	}()
	return d
}

// Assigned starts the idle clock; only the first call counts.
func (d *Driver) Assigned() {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.idleTimer == nil {
		fmt.Println("assigned")
		d.idleTimer = time.AfterFunc(d.idle, d.stop)
	}
}

// Record prints a record, unless the driver is stopping. It returns whether the record may be committed.
func (d *Driver) Record(partition int32, offset int64, value []byte) bool {
	d.Assigned()
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.Running.Err() != nil {
		return false
	}
	fmt.Println("record", partition, offset, oneLine(string(value)))
	d.idleTimer.Reset(d.idle)
	if d.handled++; d.handled == d.count {
		d.stop()
	}
	return true
}

// Error prints an error, unless it is nil or only echoes the driver's own stop.
func (d *Driver) Error(err error) {
	if err != nil && err != context.Canceled {
		fmt.Println("error", oneLine(err.Error()))
	}
}

// Must ends the process on an error.
func Must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// oneLine masks control characters: a transaction marker that reaches the application has a binary value.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return '.'
		}
		return r
	}, text)
}
