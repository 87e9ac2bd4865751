// Package job runs the commands of holdfast work, so that none outlives its worker or its message.
//
// A worker that is killed or stopped can do nothing about its jobs. So each runs under a
// supervisor: a second process of this program, in a session of its own, which runs one job at a
// time. It kills the job's whole process tree when the worker's socket closes, or when the worker
// has not extended the job's time.
package job

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"
)

// Job is one run of a command.
type Job struct {
	Command, Environment []string
	Input                []byte
	// Timeout, if above zero, is how long it may run. Time spent suspended does not count.
	Timeout time.Duration
	// HeldUntil says when the job must be over. It is asked again and again, and may change either way.
	HeldUntil func() time.Time
}

// Ending says what ended a job.
type Ending byte

// The endings.
const (
	// Exited means that the job ended by itself, or by another program's signal.
	Exited Ending = iota
	// TimedOut means that it was killed at its Timeout.
	TimedOut
	// Lapsed means that it was killed, or never started, because HeldUntil had passed.
	Lapsed
	// Cancelled means that it was killed because its context ended.
	Cancelled
)

// Result is how a job ended. Unless it succeeded, its other processes have been killed.
type Result struct {
	Ending Ending
	// Status is that of a job that Exited.
	Status syscall.WaitStatus
	// Stderr is the end of its standard error, up to StderrKept bytes.
	Stderr []byte
}

// StderrKept bounds a Result's Stderr.
const StderrKept = 4 << 10

// StartError says that a job's command could not be started.
type StartError struct {
	text  string
	errno syscall.Errno
}

func (e StartError) Error() string { return "cannot run the command: " + e.text }

// Unwrap returns the system's error.
func (e StartError) Unwrap() error { return e.errno }

// Runner runs jobs. It keeps as many supervisors as it has had jobs at once. It is safe for concurrent use.
type Runner struct {
	// Stdout and Stderr take the jobs' output, and must be safe for concurrent use.
	Stdout, Stderr io.Writer
	// Direct lets jobs write to Stdout themselves. It must be a file, whose failures are then not noticed.
	Direct bool

	mu   sync.Mutex
	idle []*remote
	busy map[*remote]struct{}
}

// Run runs a job to its end. An error is not the job's doing: it could not be started, its output
// could not be written, or its supervisor has gone. The job is then over too.
func (r *Runner) Run(ctx context.Context, job Job) (Result, error) {
	supervisor, err := r.take()
	if err != nil {
		return Result{}, fmt.Errorf("cannot start a job's supervisor: %w", err)
	}
	defer r.put(supervisor)
	return supervisor.run(ctx, job, r.Direct, r.Stdout, r.Stderr)
}

func (r *Runner) take() (supervisor *remote, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if last := len(r.idle) - 1; last >= 0 {
		supervisor, r.idle = r.idle[last], r.idle[:last]
	} else {
		stdout, _ := r.Stdout.(*os.File)
		stderr, _ := r.Stderr.(*os.File)
		supervisor, err = startRemote(stdout, stderr)
		if err != nil {
			return nil, err
		}
	}
	if r.busy == nil {
		r.busy = map[*remote]struct{}{}
	}
	r.busy[supervisor] = struct{}{}
	return supervisor, nil
}

func (r *Runner) put(supervisor *remote) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.busy, supervisor)
	if supervisor.retired {
		supervisor.hangUp()
	} else {
		r.idle = append(r.idle, supervisor)
	}
}

// Suspend stops the running jobs until resume is called, and keeps others from starting.
// Each is still killed when its time has passed.
func (r *Runner) Suspend() (resume func()) {
	tell := func(kind orderKind) {
		for supervisor := range r.busy {
			supervisor.send(order{Kind: kind})
		}
	}
	r.mu.Lock()
	tell(orderSuspend)
	return func() {
		tell(orderResume)
		r.mu.Unlock()
	}
}

// Close ends the supervisors. No job may be running.
func (r *Runner) Close() {
	for _, supervisor := range r.idle {
		supervisor.hangUp()
	}
	for _, supervisor := range r.idle {
		<-supervisor.exited
	}
	r.idle = nil
}
