package job

import (
	"encoding/gob"
	"errors"
	"math"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

// supervisorName is a supervisor's whole command line. It lacks the program's name, so that
// killing every holdfast by name leaves the supervisors to kill the jobs.
const supervisorName = "job-supervisor"

// IsSupervisor reports whether a Runner started this process, which must then call Supervise.
func IsSupervisor() bool { return len(os.Args) == 1 && os.Args[0] == supervisorName }

// Supervise runs a worker's jobs until that hangs up.
func Supervise() {
	// A service manager signals every process, and it is for the worker to act on that. These
	// are caught and not ignored, because jobs would inherit the ignoring. They do inherit it from a
	// worker that was started so, as by nohup.
	for _, s := range []os.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP} {
		if !signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
	becomeSupervisor()
	orders := make(chan order)
	go func() {
		defer close(orders)
		for decoder := gob.NewDecoder(os.Stdin); ; {
			var next order
			if decoder.Decode(&next) != nil {
				return
			}
			orders <- next
		}
	}()
	s := supervisor{orders: orders, reports: gob.NewEncoder(os.Stdin)}
	for next := range orders {
		// Any other order is late, and was for the job before.
		if next.Kind == orderStart && s.run(next) {
			return
		}
	}
}

type supervisor struct {
	orders <-chan order

	sending sync.Mutex
	reports *gob.Encoder
}

// send blocks while the worker does not read. It ignores a failure, which also ends the orders.
func (s *supervisor) send(r report) {
	s.sending.Lock()
	defer s.sending.Unlock()
	_ = s.reports.Encode(r)
}

// run runs one job. If that leaves processes behind, the supervisor retires: it could not tell
// them from the next job's.
func (s *supervisor) run(start order) (retired bool) {
	if start.Until.left() <= 0 {
		s.send(report{End: &end{Ending: Lapsed}})
		return false
	}
	processes, pipes, err := startProcess(start)
	if err != nil {
		errno, _ := errors.AsType[syscall.Errno](err)
		s.send(report{End: &end{StartError: err.Error(), Errno: errno}})
		return false
	}
	s.send(report{Leader: processes.leader})
	result := s.watch(start, &processes, pipes)
	if result.Status != 0 || result.Ending != Exited {
		processes.killLeftovers() // they must not run beside the next delivery
	}
	result.Retired = reapChildren() || pipes.stillOpen()
	s.send(report{End: &result})
	pipes.finish()
	return result.Retired
}

// watch obeys the worker and the clocks, until the job's first process has ended and its output is sent.
func (s *supervisor) watch(start order, processes *tree, pipes *pipes) (result end) {
	exited, sent := make(chan syscall.WaitStatus), pipes.relay(s.send)
	go func() { exited <- processes.awaitLeader() }()
	lapse, timeout := time.NewTimer(start.Until.left()), newCountdown(start.Timeout)
	defer lapse.Stop()
	defer timeout.pause()
	kill := func(why Ending) {
		if exited != nil && result.Ending == Exited {
			result.Ending = why
		}
		processes.kill()
	}
	for orders := s.orders; exited != nil || sent != nil; {
		select {
		case result.Status = <-exited:
			exited = nil
			processes.forgetEmptyGroup()
			timeout.pause()
			pipes.endSoon()
		case <-sent:
			sent = nil
		case <-lapse.C:
			kill(Lapsed)
		case <-timeout.timer.C:
			kill(TimedOut)
		case next, open := <-orders:
			switch {
			case !open:
				orders = nil
				kill(Cancelled)
			case next.Kind == orderKill:
				kill(Cancelled)
			case next.Kind == orderExtend:
				lapse.Reset(next.Until.left())
			case next.Kind == orderSuspend:
				timeout.pause()
				processes.signal(syscall.SIGSTOP)
			case next.Kind == orderResume:
				timeout.resume()
				processes.signal(syscall.SIGCONT)
			}
		}
	}
	if result.Status == 0 {
		result.Ending = Exited // it finished before the kill reached it
	}
	return result
}

// countdown is a timer that can be paused.
type countdown struct {
	timer *time.Timer
	// left is as of since.
	left  time.Duration
	since time.Time
}

// newCountdown never fires for a length of zero.
func newCountdown(length time.Duration) *countdown {
	if length <= 0 {
		length = math.MaxInt64
	}
	return &countdown{time.NewTimer(length), length, time.Now()}
}

func (c *countdown) pause() {
	if c.timer.Stop() {
		c.left -= time.Since(c.since)
	}
}

func (c *countdown) resume() {
	c.pause()
	c.since = time.Now()
	c.timer.Reset(c.left)
}
