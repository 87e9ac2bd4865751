package procs

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Build compiles a main package of this module, or of one that it requires, into dir.
// The flags are those of "go build".
func Build(pkg, dir string, flags ...string) (string, error) {
	binary := filepath.Join(dir, strings.ReplaceAll(pkg, "/", "_"))
	args := slices.Concat([]string{"build", "-o", binary}, flags, []string{pkg})
	if output, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", pkg, err, output)
	}
	return binary, nil
}

// Process is a command that can be run again and again. One goroutine at a time
// may use it.
type Process struct {
	Binary string
	Args   []string
	// Log is the file that its output is added to.
	Log string

	cmd    *exec.Cmd
	exited chan struct{}
	frozen bool
}

// Start runs the command, unless it is running.
func (p *Process) Start() error {
	if p.Running() {
		return nil
	}
	log, err := os.OpenFile(p.Log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	cmd, exited := exec.Command(p.Binary, p.Args...), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	if err := errors.Join(cmd.Start(), log.Close()); err != nil {
		return err
	}
	go func() {
		_ = cmd.Wait() // Stop reads the outcome from ProcessState
		close(exited)
	}()
	p.cmd, p.exited, p.frozen = cmd, exited, false
	return nil
}

// Running reports whether the command has been started and has not exited.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.cmd != nil
	}
}

// ExitCode is the status of a command that has exited, or -1 after a signal.
func (p *Process) ExitCode() int {
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// Signal sends a signal, if the command is running.
func (p *Process) Signal(signal syscall.Signal) {
	if p.Running() {
		_ = p.cmd.Process.Signal(signal) // it fails only if the process has just exited
	}
}

// Kill is kill -9. It returns when the process has gone.
func (p *Process) Kill() {
	if p.Running() {
		p.Signal(syscall.SIGKILL)
		<-p.exited
	}
}

// Freeze stops the process with its connections open. It returns when every thread
// has stopped, which on a busy machine can be well after the signal.
func (p *Process) Freeze() {
	if p.frozen || !p.Running() {
		return
	}
	p.frozen = true
	p.Signal(syscall.SIGSTOP)
	for err := error(syscall.EINTR); errors.Is(err, syscall.EINTR); {
		_, err = syscall.Wait4(p.cmd.Process.Pid, nil, syscall.WUNTRACED, nil)
	}
}

// Thaw undoes Freeze.
func (p *Process) Thaw() {
	p.frozen = false
	p.Signal(syscall.SIGCONT)
}

// Stop sends SIGTERM, and fails unless the process exits 0 within ten seconds.
func (p *Process) Stop() error {
	if !p.Running() {
		return fmt.Errorf("it is not running; see %s", p.Log)
	}
	p.Signal(syscall.SIGTERM)
	select {
	case <-p.exited:
	case <-time.After(10 * time.Second):
		p.Kill()
		return fmt.Errorf("it was still running ten seconds after SIGTERM; see %s", p.Log)
	}
	if !p.cmd.ProcessState.Success() {
		return fmt.Errorf("%v after SIGTERM; see %s", p.cmd.ProcessState, p.Log)
	}
	return nil
}

// Memory returns the bytes of the process that are in memory. It needs Linux.
func (p *Process) Memory() (int64, error) {
	pages, err := p.procFields("statm", 1)
	return pages * int64(os.Getpagesize()), err
}

// CPU returns the processor time that the process has used. It needs Linux.
func (p *Process) CPU() (time.Duration, error) {
	const user, system, ticksPerSecond = 13, 14, 100
	ticks, err := p.procFields("stat", user, system)
	return time.Duration(ticks) * time.Second / ticksPerSecond, err
}

// procFields adds up some of the numbers in one of the process's files in /proc.
func (p *Process) procFields(file string, indexes ...int) (sum int64, err error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.cmd.Process.Pid, file))
	if err != nil {
		return 0, err
	}
	fields := strings.Fields(string(text))
	for _, i := range indexes {
		n, err := strconv.ParseInt(fields[i], 10, 64)
		if err != nil {
			return 0, err
		}
		sum += n
	}
	return sum, nil
}
