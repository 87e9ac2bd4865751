package job

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// remote is a supervisor as its worker sees it.
type remote struct {
	// id is that of its process, and so of its session.
	id      int
	socket  *os.File
	reports *gob.Decoder
	exited  chan struct{}
	// retired is set once it takes no more jobs.
	retired bool

	sending sync.Mutex
	orders  *gob.Encoder
}

func startRemote(stdout, stderr *os.File) (*remote, error) {
	program, err := ownProgram()
	if err != nil {
		return nil, err
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer discard(theirs)
	// In a session of its own, it gets no signal from the terminal or for the worker's process group.
	process := &exec.Cmd{Path: program, Args: []string{supervisorName}, Stdin: theirs, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	if stdout != nil && stderr != nil {
		process.Stdout, process.Stderr = stdout, stderr
	}
	if err := process.Start(); err != nil {
		discard(ours)
		return nil, err
	}
	r := &remote{id: process.Process.Pid, socket: ours, reports: gob.NewDecoder(ours), orders: gob.NewEncoder(ours), exited: make(chan struct{})}
	go func() {
		_ = process.Wait() // an early end shows on the socket
		close(r.exited)
	}()
	return r, nil
}

// socketPair makes sure that no other child inherits an end, and so keeps it open.
func socketPair() (a, b *os.File, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	syscall.CloseOnExec(ends[0])
	syscall.CloseOnExec(ends[1])
	_ = syscall.SetNonblock(ends[0], true) // this only saves a thread
	return os.NewFile(uintptr(ends[0]), "supervisor"), os.NewFile(uintptr(ends[1]), "worker"), nil
}

// discard closes a pipe or a socket, which loses nothing if it fails.
func discard(file *os.File) { _ = file.Close() }

func (r *remote) hangUp() { discard(r.socket) }

// send ignores a failure, which whoever reads the reports will meet too.
func (r *remote) send(o order) {
	r.sending.Lock()
	defer r.sending.Unlock()
	_ = r.orders.Encode(o)
}

func (r *remote) run(ctx context.Context, job Job, direct bool, stdout, stderr io.Writer) (Result, error) {
	until := job.HeldUntil()
	r.send(order{
		Kind: orderStart, Until: momentOf(until),
		Command: job.Command, Environment: job.Environment, Input: job.Input, Timeout: job.Timeout, Direct: direct,
	})
	over := make(chan struct{})
	var extending sync.WaitGroup
	extending.Go(func() { r.extend(ctx, job.HeldUntil, until, over) })
	defer extending.Wait() // or an order might reach the next job
	defer close(over)
	return r.follow(stdout, stderr)
}

// extend passes on each change of the job's time, and the end of ctx, until the job is over.
func (r *remote) extend(ctx context.Context, heldUntil func() time.Time, told time.Time, over <-chan struct{}) {
	for {
		select {
		case <-over:
			return
		case <-ctx.Done():
			r.send(order{Kind: orderKill})
			return
		case <-time.After(min(max(time.Until(told)/8, time.Millisecond), 100*time.Millisecond)):
		}
		if until := heldUntil(); !until.Equal(told) {
			told = until
			r.send(order{Kind: orderExtend, Until: momentOf(until)})
		}
	}
}

// follow writes a job's output until its end. If a write fails, it has the job killed.
func (r *remote) follow(stdout, stderr io.Writer) (result Result, err error) {
	write := func(to io.Writer, data []byte) {
		if len(data) == 0 || err != nil {
			return
		}
		if _, failure := to.Write(data); failure != nil {
			err = fmt.Errorf("writing a job's output: %w", failure)
			r.send(order{Kind: orderKill})
		}
	}
	for leader := noLeader; ; {
		var next report
		if r.reports.Decode(&next) != nil {
			r.retired = true
			signalGroup(r.id, leader, syscall.SIGKILL)
			return result, errors.New("a job's supervisor ended early; it may have been killed, or have run out of memory")
		}
		leader = max(leader, next.Leader)
		write(stdout, next.Stdout)
		write(stderr, next.Stderr)
		result.Stderr = append(result.Stderr, next.Stderr...)
		result.Stderr = result.Stderr[max(len(result.Stderr)-StderrKept, 0):]
		if e := next.End; e != nil {
			result.Ending, result.Status, r.retired = e.Ending, e.Status, e.Retired
			if e.StartError != "" {
				return result, StartError{e.StartError, e.Errno}
			}
			return result, err
		}
	}
}
