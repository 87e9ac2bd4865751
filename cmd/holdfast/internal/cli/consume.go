package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/holdfast/holdfast/client"
)

// consumption is one run of get or work. A fault that is not a message's own ends it with an
// error, and costs no message a delivery.
type consumption struct {
	// taking ends when no more messages are to be started.
	taking     context.Context
	stopTaking context.CancelFunc
	// running ends when those that were started are to be given up too.
	running     context.Context
	stopRunning context.CancelFunc
	// fault holds the first. Later ones most likely follow from it, and are dropped.
	fault chan error
}

func newConsumption(ctx context.Context) *consumption {
	c := &consumption{fault: make(chan error, 1)}
	c.taking, c.stopTaking = context.WithCancel(ctx)
	c.running, c.stopRunning = context.WithCancel(context.WithoutCancel(ctx))
	return c
}

// run consumes until the options or a fault end it. A handler's context ends only when its
// message has to be given up.
func (c *consumption) run(s *session, queue string, options client.ConsumeOptions, handle client.Handler) error {
	defer c.stopRunning()
	defer c.stopTaking()
	// A closed pipe must be an error and not the end of the process, or the messages that it holds
	// would time out. That lasts, since the error may be printed to the same pipe.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	defer onSignals(func() { c.abort(errors.New("ended by SIGHUP, as when a terminal is closed")) }, syscall.SIGHUP)()

	options.Drain = true
	err := s.client.Consume(c.taking, queue, handle, options)
	select {
	case fault := <-c.fault:
		return errors.Join(fault, err)
	default:
		return err
	}
}

// fail starts no more messages, and has the command end with the fault.
func (c *consumption) fail(fault error) {
	select {
	case c.fault <- fault:
	default:
	}
	c.stopTaking()
}

// abort is fail, and also ends what is running.
func (c *consumption) abort(fault error) {
	c.fail(fault)
	c.stopRunning()
}

// giveBack is the handler's result that has a message offered again at once, uncounted.
func (c *consumption) giveBack() error {
	if stopped := c.taking.Err(); stopped != nil {
		return stopped
	}
	return client.Defer(1)
}

// onSignals calls act for each of the signals that comes, until stop is called. One that the
// process was started to ignore, as by nohup, stays ignored.
func onSignals(act func(), signals ...os.Signal) (stop func()) {
	arrived := make(chan os.Signal, 2)
	for _, s := range signals {
		if !signal.Ignored(s) {
			signal.Notify(arrived, s)
		}
	}
	go func() {
		for range arrived {
			act()
		}
	}()
	return func() {
		signal.Stop(arrived)
		close(arrived)
	}
}
