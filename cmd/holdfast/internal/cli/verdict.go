package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/job"
	"github.com/holdfast/holdfast/internal/wire"
)

// jobOutcome is what becomes of a job's message.
type jobOutcome string

const (
	jobConfirmed jobOutcome = "confirmed"
	jobFailed    jobOutcome = "failed"
	jobRejected  jobOutcome = "rejected"
	jobDeferred  jobOutcome = "deferred"
	jobGivenBack jobOutcome = "given_back"
)

// verdict is an outcome and, unless that is jobConfirmed, its cause.
type verdict struct {
	outcome jobOutcome
	cause   string
}

// jobRules is the flags that say what a job's end means.
type jobRules struct {
	rejectOn, deferOn   *[]int
	deferDelay, timeout time.Duration
}

func (r *jobRules) register(flags *pflag.FlagSet) {
	r.rejectOn, r.deferOn, r.deferDelay = &[]int{}, &[]int{}, time.Second
	flags.Var(durationFlag(&r.timeout), "job-timeout", "kill a job, and retry its message, after this long (default never)")
	flags.Var(listFlag("status", &r.rejectOn, parseStatus), "reject-status", "exit status that makes the message dead at once; may be a list")
	flags.Var(listFlag("status", &r.deferOn, parseStatus), "defer-status", "exit status that has it delivered again, uncounted; may be a list")
	flags.Var(durationFlag(&r.deferDelay), "defer-delay", "how long a deferred message waits; 0 is the group's backoff")
}

func parseStatus(text string) (int, error) {
	status, err := strconv.Atoi(text)
	if err != nil || status < 1 || status > 255 {
		return 0, errors.New("give an exit status from 1 to 255")
	}
	return status, nil
}

func (r *jobRules) check() error {
	for _, status := range *r.rejectOn {
		if slices.Contains(*r.deferOn, status) {
			return fmt.Errorf("%d is both a --reject-status and a --defer-status", status)
		}
	}
	return nil
}

const lostCause = "killed, because its message may be another consumer's by now"

// judge reads the result of a job that ran. stopping says whether the worker has been asked to stop.
func (r *jobRules) judge(result job.Result, stopping func() bool) verdict {
	status := result.Status.ExitStatus()
	cause := fmt.Sprint("exit status ", status)
	if result.Status.Signaled() {
		cause = "signal: " + result.Status.Signal().String()
	}
	switch {
	case result.Ending == job.TimedOut:
		return verdict{jobFailed, fmt.Sprintf("killed after %s", wire.Duration(r.timeout))}
	case result.Ending != job.Exited:
		return verdict{jobGivenBack, lostCause}
	case status == 0:
		return verdict{outcome: jobConfirmed}
	case slices.Contains(*r.rejectOn, status):
		return verdict{jobRejected, cause}
	case slices.Contains(*r.deferOn, status):
		return verdict{jobDeferred, cause}
	case wasToldToStop(result.Status) && stopping():
		return verdict{jobGivenBack, cause} // a service manager signals the jobs too
	}
	return verdict{jobFailed, cause}
}

// wasToldToStop also knows the exit status by which a shell reports a signal.
func wasToldToStop(status syscall.WaitStatus) bool {
	signal := syscall.Signal(status.ExitStatus() - 128)
	if status.Signaled() {
		signal = status.Signal()
	}
	return signal == syscall.SIGTERM || signal == syscall.SIGINT || signal == syscall.SIGHUP
}

// handlerResult is what tells the client of a verdict.
func (r *jobRules) handlerResult(v verdict, stderr []byte, giveBack error) error {
	switch v.outcome {
	case jobConfirmed:
		return nil
	case jobRejected:
		return client.Reject(jobReason(v.cause, stderr))
	case jobDeferred:
		return client.Defer(r.deferDelay)
	case jobGivenBack:
		return giveBack
	default:
		return errors.New(jobReason(v.cause, stderr))
	}
}

// jobReason is a cause and as much of the end of standard error as a dead message keeps.
func jobReason(cause string, stderr []byte) string {
	text := strings.TrimSpace(strings.ToValidUTF8(string(stderr), "\ufffd"))
	if text == "" {
		return cause
	}
	// The server puts words of its own in front, and cuts off the end of what is then too long.
	const serversWords = 128
	if room := wire.MaxReason - serversWords - len(cause); len(text) > room {
		text = "..." + strings.ToValidUTF8(text[len(text)-room:], "")
	}
	return cause + ": " + text
}
