package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/job"
	"github.com/holdfast/holdfast/internal/request"
	"github.com/holdfast/holdfast/internal/wire"
)

func workCommand(s *session) *cobra.Command {
	w := worker{options: client.ConsumeOptions{Group: wire.DefaultGroup, Concurrency: 1, Prefetch: -1}}
	command := s.command(&cobra.Command{
		Use:   "work QUEUE [flags] -- COMMAND [ARGUMENT...]",
		Short: "Run a command for each message",
		Long: `Run a command for each message, with the body on its standard input. No shell
is involved. Exit status 0 confirms the message; anything else has it delivered
again, after the group's backoff. A job may run longer than the queue's ack_wait.
A dead message keeps its job's exit status and the end of its standard error.

On SIGTERM or Ctrl-C, running jobs are finished and no more are started. No job
outlives this command. If the command cannot be run, or its output cannot be
written, the message is given back uncounted and the exit status is 1.

The command's environment has HOLDFAST_QUEUE, HOLDFAST_GROUP, HOLDFAST_SEQ,
HOLDFAST_DELIVERIES, HOLDFAST_TIME, HOLDFAST_SUBJECT, HOLDFAST_KEY, HOLDFAST_ID,
HOLDFAST_PRIORITY, and for each header a variable such as HOLDFAST_HEADER_TRACE_ID.`,
		Example: `holdfast work thumbnails --concurrency 4 -- ./resize --width 200
holdfast work mail --job-timeout 5m --wait 10s -- python3 send.py
holdfast work hooks --reject-status 65 --defer-status 75 -- ./call`,
		PreRunE: func(*cobra.Command, []string) error { return w.rules.check() },
		Args: func(command *cobra.Command, args []string) error {
			if command.ArgsLenAtDash() != 1 || len(args) < 2 {
				return errors.New("give the queue, then --, then the command: holdfast work QUEUE -- COMMAND")
			}
			return wire.CheckQueueName(args[0])
		},
	}, func(ctx context.Context, args []string) error {
		return w.run(ctx, s, args[0], args[1:])
	})
	flags := command.Flags()
	groupFlag(flags, &w.options.Group, "the group to consume for")
	flags.VarP(countFlag(&w.options.Concurrency, 1, 4096), "concurrency", "c", "how many jobs run at once")
	flags.VarP(countFlag(&w.options.Limit, 0, math.MaxInt), "count", "n", "end after this many jobs; 0 is no limit")
	flags.Var(durationFlag(&w.options.Idle), "wait", "end when nothing has arrived for this long (default never)")
	w.rules.register(flags)
	return command
}

// worker runs one command for many messages.
type worker struct {
	options client.ConsumeOptions
	rules   jobRules

	*consumption
	queue       string
	command     []string
	environment []string
	// script is the command's first argument, if that named a file at the start.
	script  string
	runner  job.Runner
	ackWait request.AckWait
	// results takes a line for each job, with --json.
	results io.Writer
}

func (w *worker) run(ctx context.Context, s *session, queue string, command []string) error {
	if _, err := exec.LookPath(command[0]); err != nil {
		return fmt.Errorf("cannot run the command: %w; give a program, since no shell is involved", err)
	}
	w.consumption, w.queue, w.command = newConsumption(w.ackWait.Watch(ctx)), queue, command
	if len(command) > 1 {
		if info, err := os.Stat(command[1]); err == nil && info.Mode().IsRegular() {
			w.script = command[1]
		}
	}
	// This command may itself be a job. Its own message's headers must not reach its jobs.
	w.environment = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, headerVariable) })
	lock := new(sync.Mutex)
	w.runner.Stdout, w.runner.Stderr = shared(s.out, lock), shared(s.errOut, lock)
	if s.json {
		w.results, w.runner.Stdout = w.runner.Stdout, w.runner.Stderr
	}
	// Programs choose their colours and buffering by whether they have a terminal.
	w.runner.Direct = isTerminal(w.runner.Stdout)
	defer w.runner.Close()
	defer w.watchSignals()()
	return w.consumption.run(s, queue, w.options, w.handle)
}

// heldFor is how long a job may go on after this process was last seen to run. The client renews a
// delivery before a third of its ack_wait has passed, and ends the job itself if that fails.
func heldFor(ackWait time.Duration) time.Duration { return max(ackWait/5*3, 250*time.Millisecond) }

func (w *worker) handle(held context.Context, d *client.Delivery) error {
	ctx, cancel := context.WithCancel(held)
	defer cancel()
	defer context.AfterFunc(w.running, cancel)()
	began, grace := time.Now(), heldFor(w.ackWait.Get())
	result, err := w.runner.Run(ctx, job.Job{
		Command: w.command, Environment: slices.Concat(w.environment, jobVariables(w.queue, w.options.Group, d)), Input: d.Body,
		Timeout: w.rules.timeout, HeldUntil: func() time.Time { return time.Now().Add(grace) },
	})
	v := w.rules.judge(result, w.isStopping)
	if err == nil && v.outcome != jobConfirmed {
		err = w.checkSurroundings()
	}
	switch {
	case errors.Is(err, syscall.E2BIG): // too many headers are the message's fault
		v = verdict{jobFailed, err.Error()}
	case err != nil:
		w.fail(err)
		v = verdict{jobGivenBack, err.Error()}
	case result.Ending == job.Cancelled && !errors.Is(context.Cause(held), client.ErrDeliveryLost):
		v.cause = "killed, because its worker is ending"
	}
	if err := errors.Join(w.checkTerminal(), w.report(d, v, time.Since(began))); err != nil {
		w.fail(err)
	}
	return w.rules.handlerResult(v, result.Stderr, w.giveBack())
}

// isStopping waits a moment for that to be so, since a job may act on a signal before its worker does.
func (w *worker) isStopping() bool {
	select {
	case <-w.taking.Done():
		return true
	case <-time.After(500 * time.Millisecond):
		return false
	}
}

// checkSurroundings looks for a cause of a job's failure that would fail every other job too.
func (w *worker) checkSurroundings() error {
	if w.script != "" {
		if _, err := os.Stat(w.script); err != nil {
			return fmt.Errorf("cannot run the command: %w", err)
		}
	}
	return w.checkTerminal()
}

func (w *worker) checkTerminal() error {
	if w.runner.Direct && !isTerminal(w.runner.Stdout) {
		return errors.New("writing a job's output: the terminal has been closed")
	}
	return nil
}

// jobResult is the line that --json prints for each job.
type jobResult struct {
	Seq        uint64        `json:"seq"`
	Deliveries int           `json:"deliveries"`
	Confirmed  bool          `json:"confirmed"`
	Failure    string        `json:"failure,omitempty"`
	Took       wire.Duration `json:"took"`
	Outcome    jobOutcome    `json:"outcome"`
}

func (w *worker) report(d *client.Delivery, v verdict, took time.Duration) (err error) {
	switch {
	case w.results != nil:
		_, err = w.results.Write(jsonLine(jobResult{
			Seq: d.Seq, Deliveries: d.Deliveries, Confirmed: v.outcome == jobConfirmed, Failure: v.cause,
			Took: wire.Duration(took.Round(time.Millisecond)), Outcome: v.outcome,
		}))
	case v.outcome != jobConfirmed:
		_, err = fmt.Fprintf(w.runner.Stderr, "holdfast: seq %d %s on delivery %d: %s\n",
			d.Seq, strings.ReplaceAll(string(v.outcome), "_", " "), d.Deliveries, v.cause)
	}
	if err != nil {
		return fmt.Errorf("writing the output: %w", err)
	}
	return nil
}

const headerVariable = "HOLDFAST_HEADER_"

// jobVariables gives a message's metadata. A header can only ever set a variable
// that starts with headerVariable.
func jobVariables(queue, group string, d *client.Delivery) []string {
	headers := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(d.Header)) {
		variable := variableName(name)
		headers[variable] = append(headers[variable], d.Header[name]...)
	}
	id := ""
	for name, values := range d.Header {
		if strings.EqualFold(name, wire.HeaderID) {
			id = slices.Max(values) // they are all the same, or empty
		}
	}
	variables := []string{
		"HOLDFAST_QUEUE=" + queue, "HOLDFAST_GROUP=" + group, "HOLDFAST_SEQ=" + strconv.FormatUint(d.Seq, 10),
		"HOLDFAST_DELIVERIES=" + strconv.Itoa(d.Deliveries), "HOLDFAST_TIME=" + d.Time.UTC().Format(time.RFC3339Nano),
		"HOLDFAST_SUBJECT=" + d.Subject, "HOLDFAST_KEY=" + d.Key, "HOLDFAST_ID=" + id,
		"HOLDFAST_PRIORITY=" + strconv.Itoa(d.Priority),
	}
	for name, values := range headers {
		variables = append(variables, headerVariable+name+"="+strings.Join(values, ","))
	}
	for i, variable := range variables {
		variables[i] = strings.ReplaceAll(variable, "\x00", "\ufffd") // no environment can hold it
	}
	return variables
}

func variableName(header string) string {
	return strings.Map(func(r rune) rune {
		if r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' {
			return r
		}
		return '_'
	}, strings.ToUpper(header))
}

// shared makes a writer safe for many jobs. A file already is.
func shared(w io.Writer, lock *sync.Mutex) io.Writer {
	if _, file := w.(*os.File); file {
		return w
	}
	return lockedWriter{w, lock}
}

type lockedWriter struct {
	to   io.Writer
	lock *sync.Mutex
}

func (w lockedWriter) Write(data []byte) (int, error) {
	w.lock.Lock()
	defer w.lock.Unlock()
	return w.to.Write(data)
}
