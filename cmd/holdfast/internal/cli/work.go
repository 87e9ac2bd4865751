package cli

import (
	"bytes"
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
On SIGTERM or Ctrl-C, running jobs are finished and no more are started.

The command's environment has HOLDFAST_QUEUE, HOLDFAST_GROUP, HOLDFAST_SEQ,
HOLDFAST_DELIVERIES, HOLDFAST_TIME, HOLDFAST_SUBJECT, HOLDFAST_KEY, HOLDFAST_ID, and
for each header a variable such as HOLDFAST_HEADER_TRACE_ID.`,
		Example: `holdfast work thumbnails --concurrency 4 -- ./resize --width 200
holdfast work mail --job-timeout 5m --wait 10s -- python3 send.py`,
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
	flags.Var(durationFlag(&w.timeout), "job-timeout", "kill a job, and retry its message, after this long (default never)")
	return command
}

// worker runs one command for many messages.
type worker struct {
	options client.ConsumeOptions
	timeout time.Duration

	queue       string
	command     []string
	environment []string
	// The jobs' output goes to stdout and stderr, and with --json their results to results.
	stdout, stderr, results io.Writer
}

func (w *worker) run(ctx context.Context, s *session, queue string, command []string) error {
	if _, err := exec.LookPath(command[0]); err != nil {
		return fmt.Errorf("cannot run the command: %w; give a program, since no shell is involved", err)
	}
	w.queue, w.command = queue, command
	// This command may itself be a job. Its own message's headers must not reach its jobs.
	w.environment = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, headerVariable) })
	lock := new(sync.Mutex)
	w.stdout, w.stderr = shared(s.out, lock), shared(s.errOut, lock)
	if s.json {
		w.results, w.stdout = w.stdout, w.stderr
	}
	return s.consume(ctx, queue, w.options, w.job)
}

// jobResult is the line that --json prints for each job.
type jobResult struct {
	Seq        uint64        `json:"seq"`
	Deliveries int           `json:"deliveries"`
	Confirmed  bool          `json:"confirmed"`
	Failure    string        `json:"failure,omitempty"`
	Took       wire.Duration `json:"took"`
}

func (w *worker) job(d *client.Delivery) (failure, fatal error) {
	ctx, began := context.Background(), time.Now()
	if w.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, w.timeout)
		defer cancel()
	}
	job := exec.CommandContext(ctx, w.command[0], w.command[1:]...)
	job.Stdin, job.Stdout, job.Stderr = bytes.NewReader(d.Body), w.stdout, w.stderr
	job.Env = slices.Concat(w.environment, jobVariables(w.queue, w.options.Group, d))
	// A process group of its own keeps Ctrl-C from the job, and lets a timeout reach its children.
	job.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	job.Cancel = func() error { return syscall.Kill(-job.Process.Pid, syscall.SIGKILL) }
	job.WaitDelay = time.Second

	failure = job.Run()
	switch {
	case job.ProcessState != nil && job.ProcessState.Success():
		failure = nil
	case ctx.Err() != nil:
		failure = fmt.Errorf("killed after %s", wire.Duration(w.timeout))
	case job.ProcessState == nil && !errors.Is(failure, syscall.E2BIG): // too many headers are the message's fault
		return nil, fmt.Errorf("cannot run the command: %w", failure)
	}
	result := jobResult{Seq: d.Seq, Deliveries: d.Deliveries, Confirmed: failure == nil, Took: wire.Duration(time.Since(began).Round(time.Millisecond))}
	if failure != nil {
		result.Failure = failure.Error()
	}
	if w.results != nil {
		fmt.Fprint(w.results, string(jsonLine(result)))
	} else if failure != nil {
		fmt.Fprintf(w.stderr, "holdfast: seq %d failed on delivery %d: %v\n", d.Seq, d.Deliveries, failure)
	}
	return failure, nil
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

// shared makes a writer safe for many jobs. A file already is, and jobs write to it directly.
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
